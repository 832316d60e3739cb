"""The directive ``heat-resource``: a type's reference, from its schemas."""

import inspect

from sphinx.util.docutils import SphinxDirective

from heat_sched_plugins.resources.mapping import resource_mapping


def _escape_markup(text):
    return text.replace('*', r'\*')


def _iter_entry_lines(title, schemas):
    yield from ('', f'.. rubric:: {title}', '')
    for name, schema in schemas.items():
        notes = [schema.type.lower()]
        if getattr(schema, 'required', False):
            notes.append('required')
        if getattr(schema, 'default', None) is not None:
            notes.append(f'default ``{schema.default}``')
        yield f'``{name}`` ({", ".join(notes)})'
        yield f'   {_escape_markup(schema.description)}'


class HeatResource(SphinxDirective):
    required_arguments = 1

    def run(self):
        resource = resource_mapping()[self.arguments[0]]
        lines = [
            _escape_markup(inspect.getdoc(resource)),
            *_iter_entry_lines('Properties', resource.properties_schema),
            *_iter_entry_lines('Attributes', resource.attributes_schema),
        ]
        return self.parse_text_to_nodes('\n'.join(lines))


def setup(app):
    app.add_directive('heat-resource', HeatResource)
