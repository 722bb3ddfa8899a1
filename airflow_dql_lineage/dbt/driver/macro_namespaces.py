"""Builds the macros of a Jinja context by copying. dbt up to 1.11 sorts all macros anew, several times for each node.

Which macro a name means stays dbt's decision: we copy the namespace that it has built of the same macros.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from .fitting import MisfitError

_FLAT_PARTS = ("global_namespace", "local_namespace", "global_project_namespace")
_OF_BUILDER = {
    *("root_package", "search_package", "internal_package_names", "internal_package_names_order"),
    *("globals", "locals", "internal_packages", "packages", "thread_ctx", "node"),
}


class _Layout:
    """Where dbt has put each macro in a namespace. It holds nothing of that namespace's node."""

    def __init__(self, namespace: Any, macros: list[Any]) -> None:
        place = {id(macro): index for index, macro in enumerate(macros)}

        def places(generators: Mapping[str, Any]) -> dict[str, int]:
            return {name: place[id(generator.macro)] for name, generator in generators.items()}

        # While we hold the macros, no others get their ids.
        self.macros = macros
        self.flat_parts = {part: places(getattr(namespace, part)) for part in _FLAT_PARTS}
        self.packages = {name: places(package) for name, package in namespace.packages.items()}


class Copier:
    def __init__(self, builder_class: Any) -> None:
        """Raises unless dbt's builder, its namespace and its macro generators hold just what we know of."""
        macro, context, stack, node = SimpleNamespace(name="macro", package_name="root"), {"": 0}, object(), object()
        builder = builder_class("root", "root", stack, [], node)
        namespace = builder.build_namespace({"root": {"macro": macro}}, context)
        generator = namespace["macro"]
        if (
            vars(builder).keys() != _OF_BUILDER
            or vars(namespace).keys() != {*_FLAT_PARTS, "packages"}
            or vars(generator) != {"context": context, "macro": macro, "node": node, "stack": stack}
        ):
            raise MisfitError("a namespace of macros is made of other parts")
        self._namespace_class, self._generator_class = type(namespace), type(generator)
        self._layouts: dict[tuple[Any, ...], _Layout] = {}
        self._copy(_Layout(namespace, [macro]), builder, context)

    def build(self, usual: Callable[..., Any], builder: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `MacroNamespaceBuilder.build_namespace`."""
        if kwargs or len(args) != 2:
            return usual(builder, *args, **kwargs)
        macros_by_package, context = args
        macros = [macro for package in macros_by_package.values() for macro in package.values()]
        key = builder.root_package, builder.search_package, *builder.internal_package_names_order, *map(id, macros)
        if layout := self._layouts.get(key):
            return self._copy(layout, builder, context)
        namespace = usual(builder, *args)
        self._layouts[key] = _Layout(namespace, macros)
        return namespace

    def _copy(self, layout: _Layout, builder: Any, context: Any) -> Any:
        generators, new, kind = [], object.__new__, self._generator_class
        node, stack = builder.node, builder.thread_ctx
        for macro in layout.macros:
            # Its three nested constructors take five times as long.
            generator = new(kind)
            generator.context, generator.macro, generator.node, generator.stack = context, macro, node, stack
            generators.append(generator)

        def filled(places: Mapping[str, int]) -> dict[str, Any]:
            return {name: generators[place] for name, place in places.items()}

        namespace = self._namespace_class(
            **{part: filled(places) for part, places in layout.flat_parts.items()},
            packages={name: filled(places) for name, places in layout.packages.items()},
        )
        # dbt would list these parts again for each name that it looks up, and it looks up all.
        namespace._search_order = tuple(namespace._search_order()).__iter__
        return namespace
