"""The pairs found so far, the evidence for each, and what is left."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from fedkit.checkpoint.graph import BOUNDARIES, VOCABULARY, Graph
from fedkit.checkpoint.matching import match
from fedkit.checkpoint.pairing.names import read_names, recover_names
from fedkit.checkpoint.pairing.optimizers import Optimizer, find_optimizers
from fedkit.checkpoint.pairing.outline import Part, is_keras_place, outline, own_name

type Evidence = Literal["rename", "name", "path", "order", "shape", "value", "weight"]
type Parts = Sequence[Part]
type Groups[T] = Iterator[tuple[list[T], list[T]]]

KERAS_ROLES = {"kernel", "recurrent_kernel", "bias", "embeddings", "gamma", "beta", "moving_mean", "moving_variance"}
KERAS_ROLES |= {VOCABULARY, BOUNDARIES}
"""None of these ever becomes another."""


class Doubt(NamedTuple):
    """Parts or values of one shape that are left on both sides, as `rename` would name them."""

    saved: list[str]
    live: list[str]
    is_denied: bool
    """Whether their names say that they are not the same."""


class Pairs:
    """All numbers are node ids."""

    def __init__(self, saved: Graph, live: Graph) -> None:
        self.saved, self.live = graphs = saved, live
        self.targets: dict[int, int] = {}
        """The live value of each saved one that has any."""
        self.sources: dict[int, int] = {}
        """The reverse."""
        self.evidence: dict[int, Evidence] = {}
        """By live value."""
        self.partner: dict[Part, Part] = {}
        """In both directions."""
        is_walked = all(graph.format in ("object-based", "live") for graph in graphs)
        self.met = match(saved, live, is_barred=is_keras_place) if is_walked else {0: 0}
        """The nodes to which paths of the programmer's own making lead on both sides."""
        self.optimizers = [find_optimizers(graph) for graph in graphs]
        self.paired_optimizers: list[tuple[Optimizer, Optimizer]] = []
        self.old, self.new = (
            outline(graph, other, without={value for optimizer in optimizers for value in optimizer.values})
            for graph, other, optimizers in zip(graphs, graphs[::-1], self.optimizers, strict=True)
        )
        self.owners = [{value: part for part in side for value in part.roles} for side in (self.old, self.new)]
        if live.format == "live":
            recover_names(saved, self.optimizers[0], self.owners[0], self.new)
        self.names = read_names(graphs, [self.old, self.new])
        self.heeds_names = True
        self.trusted_lists = False
        """Whether any pair rests only on an index into a plain list."""

    def join(self, a: Part, b: Part, evidence: Evidence) -> None:
        """Pair two parts, and then their values: by the variables' own names, their roles, and their shapes."""
        self.partner[a], self.partner[b] = b, a
        if self._are_twins(a, b):  # The usual case, and quick.
            for old, new in zip(a.roles, b.roles, strict=True):
                self.join_values(old, new, evidence)
            return
        is_bare = "" in a.roles.values() or "" in b.roles.values()  # Then only their order tells equal shapes apart.
        keys: dict[str, Callable[[Graph, int], Hashable]] = {
            "name": own_name,
            "role": self.role,
            "shape": lambda graph, id: graph.tensor(id).shape if is_bare else graph.tensor(id),
            "order": lambda graph, id: is_bare and self.role(graph, id) not in (VOCABULARY, BOUNDARIES),
        }
        for sign, key in keys.items():
            for saved, live in self.alike_values(a.roles, b.roles, key):
                if len(saved) != len(live) or (len(saved) > 1 and not (is_bare and sign in ("shape", "order"))):
                    continue
                for old, new in zip(saved, live, strict=True):
                    if is_bare and self._are_strangers(old, new):
                        continue
                    if a.roles[old] == b.roles[new] or is_bare:
                        self.join_values(old, new, evidence)
                    elif not {a.roles[old], b.roles[new]} <= KERAS_ROLES:
                        self.join_values(old, new, "name" if sign == "name" else "shape")

    def join_values(self, saved: int, live: int, evidence: Evidence) -> None:
        if saved in self.targets or live in self.sources:
            return
        self.targets[saved], self.sources[live], self.evidence[live] = live, saved, evidence
        if (a := self.owners[0].get(saved)) and (b := self.owners[1].get(live)):
            for part, other, paired in (a, b, self.targets), (b, a, self.sources):
                if part not in self.partner and all(value in paired for value in reversed(part.roles)):
                    self.partner[part] = other

    def left(self, parts: Iterable[Part]) -> list[Part]:
        return [part for part in parts if part not in self.partner]

    def alike(self, old: Iterable[Part], new: Iterable[Part], key: Callable[[Part], Hashable]) -> Groups[Part]:
        """The unpaired parts that share a key."""
        return groups(self.left(old), self.left(new), key)

    def alike_values(
        self, old: Iterable[int], new: Iterable[int], key: Callable[[Graph, int], Hashable]
    ) -> Groups[int]:
        """The unpaired values that share a key. "" and False are no keys."""
        saved = [(id, key(self.saved, id)) for id in old if id not in self.targets]
        live = ((id, key(self.live, id)) for id in new if id not in self.sources)
        for a, b in groups(saved, live, lambda item: item[1]):
            if a[0][1] not in ("", False):
                yield [id for id, _ in a], [id for id, _ in b]

    def role(self, graph: Graph, value: int) -> str:
        return self.owners[graph is self.live][value].roles[value]

    def clash(self, a: Part, b: Part) -> bool:
        return self.heeds_names and self.names[a].contradict(self.names[b])

    @cached_property
    def doubts(self) -> dict[int, Doubt]:
        """Once all rounds are over: for each unpaired live value that has candidates, those and its rivals for them."""
        doubts: dict[int, Doubt] = {}
        for old, new in self.alike(self.old, self.new, lambda part: part.shapes):
            is_denied = all(self.clash(a, new[0]) for a in old) and all(self.clash(old[0], b) for b in new)
            doubt = Doubt([self.label(a) for a in old], [self.label(b) for b in new], is_denied)
            doubts |= {value: doubt for part in new for value in part.roles if value not in self.sources}
        for a in self.old if len(self.sources) < len(self.owners[1]) else ():
            for saved, live in self.alike_values(
                a.roles, self.partner[a].roles if a in self.partner else (), Graph.tensor
            ):
                doubts |= dict.fromkeys(
                    live, Doubt([*map(self.saved.path, saved)], [*map(self.live.path, live)], False)
                )
        return doubts

    def path(self, graph: Graph, value: int) -> str:
        """By way of the part that holds it. `Graph.path` often leads through an optimizer's list."""
        part = self.owners[graph is self.live].get(value)
        if part is None or part.is_flat or graph.nodes[value].parent == part.node or graph.format == "keras":
            return graph.path(value)
        edges = graph.nodes[part.node].children
        return f"{part.path}/{next((edge for edge in edges if edges[edge] == value), part.roles[value])}".lstrip("/")

    def describe(self, graph: Graph, value: int) -> str:
        """Its path, and its name if that says more."""
        path, name = self.path(graph, value), graph.nodes[value].name
        return f"`{path}` ({name})" if "/" in name and name != path else f"`{path}`"

    def label(self, part: Part) -> str:
        """A chosen name if it is this part's alone, since that is easiest to check. Else its path."""
        name = self.names[part].own
        return name if name in self.names[part].chosen and (part, name) in self._bearers else part.path

    @cached_property
    def _bearers(self) -> set[tuple[Part, str]]:
        """Each part with each of its names that `rename` would take for no other."""
        bearers = set[tuple[Part, str]]()
        for side in self.old, self.new:
            uses = Counter(word for part in side for word in {*part.scopes, part.path.partition("/")[0]})
            bearers.update((part, scope) for part in side for scope in part.scopes if uses[scope] == 1)
        return bearers

    def _are_strangers(self, saved: int, live: int) -> bool:
        """Keras names its own layers' weights, so `gamma` is never `variable_3`."""
        words = {graph.nodes[id].name.rpartition("/")[2] for graph, id in ((self.saved, saved), (self.live, live))}
        return bool(words & KERAS_ROLES) and any(word.startswith("variable") for word in words)

    def _are_twins(self, a: Part, b: Part) -> bool:
        if [*a.roles.values()] != [*b.roles.values()] or "" in a.roles.values():
            return False
        saved, live = self.saved, self.live
        for old, new in zip(a.roles, b.roles, strict=True):
            if saved.nodes[old].name != live.nodes[new].name and own_name(saved, old) != own_name(live, new):
                return False
        return True


def groups[T](old: Iterable[T], new: Iterable[T], key: Callable[[T], Hashable]) -> Groups[T]:
    """The items of each side that share a key, for each key that both sides have."""
    found: dict[Hashable, tuple[list[T], list[T]]] = {}
    for item in old:
        found.setdefault(key(item), ([], []))[0].append(item)
    for item in new if found else ():
        if group := found.get(key(item)):
            group[1].append(item)
    return (group for group in found.values() if group[1])
