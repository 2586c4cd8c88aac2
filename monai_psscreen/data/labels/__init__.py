"""Reading and checking what users give beside their photos: datasets files, tables, masks, boxes, patients."""
