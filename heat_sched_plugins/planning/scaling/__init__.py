"""Select and order the members of groups that Heat scales in."""
