"""Which files a folder holds, and whose they are: patients, visits and eyes."""
