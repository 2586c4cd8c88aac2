"""What fits the package to MONAI's bundles: their command line, their overrides and their process."""
