"""Files and cells as people write them, and the open ICU records. Both products read through here."""
