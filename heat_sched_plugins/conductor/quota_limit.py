"""One limit of a project's quota, compared with what a plan needs."""

from typing import NamedTuple


class QuotaLimit(NamedTuple):
    """A limit, with its usage and the plan's demand."""

    #: For messages: "cores", "GiB of volumes".
    unit: str
    #: A negative value is unlimited.
    limit: int
    #: Includes what the project's other stacks will create.
    used: int
    required: int

    @property
    def remaining(self) -> int:
        return max(self.limit - self.used, 0)

    @property
    def is_exceeded(self) -> bool:
        return self.limit >= 0 and self.required > self.remaining

    @property
    def is_attainable(self) -> bool:
        """Whether the demand would fit if nothing were in use."""
        return self.required <= self.limit

    def format_message(self) -> str:
        """Return the reason of the rejection for an exceeded limit."""
        return (
            f'The stack needs {self.required} more {self.unit}, but the '
            f"project's quota of {self.limit} leaves {self.remaining}."
        )
