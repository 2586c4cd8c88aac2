"""Reading users' tables, as spreadsheets and programs save them."""
