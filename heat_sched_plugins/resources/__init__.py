"""The Heat resource types: schemas, and handlers that call the conductor."""
