"""The policies for which ``reconcile`` last sent ``policy.violated``."""

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import ReportedViolation, compute_digest


def list_paths(root_stack_id: str) -> set[str]:
    """Return the paths of a stack's reported policies."""
    rows = engine.select_rows(
        ReportedViolation, ReportedViolation.root_stack_id == root_stack_id
    )
    return {row.path for row in rows}


def add_path(root_stack_id: str, path: str) -> None:
    """Record that the violation of the policy at ``path`` is reported."""
    engine.replace_rows(
        ReportedViolation(
            root_stack_id=root_stack_id,
            path_digest=compute_digest(path),
            path=path,
        )
    )


def delete_path(root_stack_id: str, path: str) -> None:
    """Record that the policy at ``path`` is reported as satisfied."""
    engine.delete_rows(
        ReportedViolation,
        ReportedViolation.root_stack_id == root_stack_id,
        ReportedViolation.path_digest == compute_digest(path),
    )
