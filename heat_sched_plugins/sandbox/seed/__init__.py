"""Create a sandbox's initial data through the services' public APIs."""
