"""The implementation of the operator's commands.

Unlike the output for project members, theirs contains real host names.
"""
