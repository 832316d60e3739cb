"""Count the copies of a request that fit in a cloud together."""
