"""Pretrained image classifiers, cut into stages."""
