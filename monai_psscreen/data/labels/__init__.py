"""The datasets file: its labels, masks and boxes, its splits, and the checks on them."""
