"""The compute nodes that Nova's schedulers publish."""

import dataclasses
from collections.abc import Collection, Mapping

from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.compute_node import ComputeNode

#: One ``ComputeNode`` for each root provider, by its UUID.
NODES_TOPIC = 'compute_nodes'

#: For more nodes than this, the whole topic is read.
_MAX_QUERY_NAMES = 500


def publish_nodes(nodes: Mapping[str, ComputeNode], is_complete: bool) -> None:
    """Store the nodes, by UUID.

    :param is_complete: whether every cell has responded. If so, the other
        stored nodes are deleted.
    """
    published_documents.publish_documents(
        NODES_TOPIC,
        {uuid: dataclasses.asdict(node) for uuid, node in nodes.items()},
        delete_others=is_complete,
    )


def get_nodes(uuids: Collection[str]) -> dict[str, ComputeNode]:
    """Return those of the nodes that a running scheduler has published."""
    if published_documents.get_scheduler_rules() is None:
        return {}
    documents = published_documents.get_documents(
        NODES_TOPIC, uuids if len(uuids) <= _MAX_QUERY_NAMES else None
    )
    return {
        uuid: ComputeNode(
            document['service_host'],
            document['capabilities'],
            document['has_stats'],
            document['cell'],
            document['totals'],
        )
        for uuid in uuids
        if (document := documents.get(uuid))
    }
