"""What every part of the package uses: files, text, threads, devices and ranks."""
