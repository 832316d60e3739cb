"""Joint placement of grouped servers and volumes for OpenStack Heat."""
