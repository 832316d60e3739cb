"""Value types and policy definitions. Imports only the standard library."""
