"""Times Tenon against other engines on the same files, and checks that all give the same rows."""
