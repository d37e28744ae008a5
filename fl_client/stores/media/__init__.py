"""A folder of pictures or sounds, with a subfolder for each class, read as a table with a row for each file."""
