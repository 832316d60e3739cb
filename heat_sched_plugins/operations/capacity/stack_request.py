"""Read a template, and the cloud on which it is to be planned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins.model.cloud import Catalog, Cloud, Kind
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.planning import mapped_volumes
from heat_sched_plugins.planning.copies.search import merge_requests
from heat_sched_plugins.stacks.request_builder import RequestBuilder


class StackFiles(NamedTuple):
    """The arguments of a stack create."""

    template: str
    environments: Sequence[str] = ()
    parameters: Mapping[str, str] | None = None
    #: The id of the stack's project, for aggregates with project isolation.
    project: str | None = None


class _RecordingResolver(offline_plan.CatalogNameResolver):
    """Records the images that the catalog lacks."""

    def __init__(self, catalog: Catalog, source: str) -> None:
        super().__init__(catalog, source)
        self.unknown_images: set[str] = set()

    def get_image_properties(self, name: str) -> Mapping[str, str]:
        if name not in self._catalog.images:
            self.unknown_images.add(name)
        return super().get_image_properties(name)


class NewStack:
    """All servers and volumes of a template, whether in a group or not.

    :param is_live: whether ``catalog`` and Heat's options are the cloud's.
    :raises InvalidInput: if a file is invalid.
    """

    def __init__(
        self,
        files: StackFiles,
        levels: Sequence[str],
        catalog: Catalog,
        is_live: bool = False,
    ) -> None:
        self._project = files.project
        tree = offline_plan.load_stack_tree(
            files.template,
            files.environments,
            files.parameters,
            levels,
            keeps_config=is_live,
        )
        source = 'the cloud' if is_live else 'the cloud file'
        resolver = _RecordingResolver(catalog, source)
        with offline_plan.prefix_errors(files.template):
            self.builder = RequestBuilder(
                tree, levels, resolver, includes_ungrouped=True
            )
            create_warnings = offline_plan.validate_creates(
                self.builder, resolver
            )
        self.warnings = [
            *offline_plan.get_warnings(tree),
            *self.builder.get_warnings(),
            *create_warnings,
        ]
        if is_live and resolver.unknown_images:
            self.warnings.append(
                f'The properties of {format_names(resolver.unknown_images)} '
                f'are ignored: no public image has that name.'
            )

    def build_request(self, cloud: Cloud) -> Request:
        """Return the request, with the volumes of block device mappings.

        :param cloud: if it has no volume backend, volumes in no group are
            omitted, as its storage is unknown.
        """
        members = self.builder.members
        if any(host.kind is Kind.VOLUME for host in cloud.hosts):
            volumes = mapped_volumes.iter_volumes(members.values())
            mapped = {v.path: v for v in volumes if v.path not in members}
        else:
            groups = self.builder.definitions.groups.values()
            grouped_paths = {p for group in groups for p in group.members}
            mapped = {}
            members = {
                path: member
                for path, member in members.items()
                if member.kind is Kind.SERVER or path in grouped_paths
            }
        request = self.builder.build_request(
            members, cloud, self._project, tracked=members
        )
        return merge_requests([request, Request(mapped)])
