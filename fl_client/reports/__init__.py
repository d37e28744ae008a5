"""What all reports are made of. A page needs no script, no network and no other file."""
