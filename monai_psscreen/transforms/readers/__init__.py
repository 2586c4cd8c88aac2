"""Reading a photo in any format."""
