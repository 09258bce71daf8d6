"""The engine. Tensors are numpy arrays, sequences lists, maps dicts, and an empty optional is None."""

import enum
from collections.abc import Callable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, type_check_only

_Values: TypeAlias = dict[str, Any]
_Progress: TypeAlias = Callable[[str, int, int], None]

# Limits.

_Result = TypeVar("_Result")

def get_limits(*, defaults: bool = False) -> dict[str, Any]: ...
def set_limits(limits: dict[str, Any]) -> None: ...
def machine_memory() -> int: ...
def compiled_instruction_sets() -> list[str]: ...
def chosen_instruction_set() -> str: ...
def limit_instruction_set(name: str) -> None: ...
def watched(work: Callable[[], _Result], prefix: str, code: int) -> _Result: ...
def check_json_depth(text: bytes) -> None: ...
def out_of_memory(what: str) -> str: ...

# Models.

class Model:
    """A model in the engine's own form."""

    @property
    def input_names(self) -> list[str]: ...
    @property
    def required_input_names(self) -> list[str]: ...
    @property
    def output_names(self) -> list[str]: ...
    @property
    def opsets(self) -> dict[str, int]: ...
    @property
    def node_count(self) -> int: ...
    @property
    def weight_bytes(self) -> int: ...
    def serialize(self) -> bytes: ...
    def save(self, path: str) -> None: ...
    def check_feeds(self, feeds: _Values) -> None: ...

class ValueType:
    """The type that a model declares for a value. A new one is unknown."""

    @property
    def kind(self) -> Literal["unknown", "tensor", "sequence", "map", "optional"]: ...
    @property
    def dtype(self) -> str:
        """Of a tensor's elements or a map's keys; empty if unknown."""

    @property
    def shape(self) -> list[int | None] | None: ...
    @property
    def element(self) -> ValueType: ...

def declared_types(model: Model, outputs: bool = False) -> dict[str, ValueType]: ...
def name_in_message(data: bytes) -> str: ...
def parse_value(data: bytes, type: ValueType) -> Any: ...
def load_model(path: str) -> Model: ...
def parse_model(data: bytes, folder: str = "") -> Model: ...
def operators() -> list[tuple[str, str, int, int]]: ...
def allocate(size: int) -> Any: ...
def newest_opset(domain: str = "") -> int: ...
def value_names(model: Model) -> tuple[list[str], list[str]]: ...
def serialize_types(model: Model) -> bytes: ...
def serialize_value(value: Any, name: str, type: ValueType | None = None) -> bytes: ...

# Running.

@type_check_only
class Kernel(Protocol):
    takes_wide: bool
    """Whether an exact run hands it float64, rather than the model's own types."""

    def __call__(self, values: list[Any], /) -> Sequence[Any]:
        """Takes the node's inputs, and then the outer values that its subgraphs read."""

@type_check_only
class KernelMaker(Protocol):
    def __call__(self, node: bytes, opsets: dict[str, int], outer: list[str], /) -> Kernel | None:
        """Takes a serialised NodeProto. None leaves the node to the engine."""

@type_check_only
class Trace(Protocol):
    wants_values: bool
    """Whether `after` is called."""

    def before(self, depth: int, op_type: str, inputs: list[str], outputs: list[str], /) -> None: ...
    def after(self, depth: int, op_type: str, outputs: _Values, /) -> None: ...

class Recorder:
    """Saves each node of the model's runs as a test case under a folder."""

    def __init__(self, model: Model, folder: str) -> None: ...
    def save(self, index: int, read: _Values, outputs: _Values) -> None:
        """Saves a run of a node that was made elsewhere."""

class NodeKernel:
    """The kernel of a model's first node. It keeps what it makes of an array that lies in a bytes object."""

    def __init__(self, model: Model) -> None: ...
    def run(
        self, inputs: tuple[Any, ...], run_graph: Callable[[str, list[Any]], Sequence[Any]] | None = None
    ) -> tuple[Any, ...]:
        """The node's outputs. `run_graph(attribute, inputs)` gives those of a subgraph."""

class Engine:
    """Runs a model, natively or exactly."""

    def __init__(
        self,
        model: Model,
        *,
        exact: bool = False,
        threads: int = 0,
        optimize: bool = True,
        loose: bool = False,
        operators: AbstractSet[tuple[str, str]] = ...,
        make_kernel: KernelMaker | None = None,
    ) -> None:
        """With `loose`, names that the graph never defines can be fed, and unread inputs left out."""

    def run(
        self,
        feeds: _Values,
        names: Sequence[str] = ...,
        *,
        narrow: bool = False,
        trace: Trace | None = None,
        recorder: Recorder | None = None,
    ) -> list[Any]: ...

def profile(
    model: Model, feeds: _Values, *, exact: bool = False, threads: int = 0, seconds: float = 1.0
) -> tuple[int, float, list[tuple[str, str, str, list[tuple[str, str]], float, float]]]:
    """The runs, the seconds of one, and each step's operator, scope, name, nodes, calls and seconds."""

# Archives and test cases.

class Packing(enum.Enum):
    protobuf = 0
    zip = 1
    compressed_zip = 2
    folder = 3

def load_message(path: str) -> bytes: ...
def parse_message(data: bytes, folder: str = "") -> bytes: ...
def save_message(data: bytes, path: str, packing: Packing) -> None: ...
def save_packed(model: Model, path: str, packing: Packing) -> None: ...
def model_files(path: str) -> list[bytes]: ...
def data_path(model_file: bytes, relative: bytes) -> bytes: ...
def data_set_folders(folder: str) -> list[str]: ...
def load_data_set(folder: str, model: Model) -> tuple[_Values, _Values]: ...
def save_test_case(
    model: Model, data_sets: Sequence[tuple[_Values, _Values]], folder: str, model_bytes: bytes | None = None
) -> None: ...

# Comparing two models.

class Graph:
    """A model's main graph."""

    def __init__(self, model: Model) -> None: ...
    @property
    def ir_version(self) -> int: ...
    def nodes(self) -> list[tuple[str, bool, str, str, list[str], list[str], list[str], dict[str, str]]]:
        """The fields of `lockstep._model.outline.Node` that follow its index."""

    def initializers(self) -> list[str]: ...
    def input_sizes(self) -> dict[str, list[int | str]]:
        """Of each input that declares a shape. An open size is its name, which may be empty."""

    def is_constant(self, name: str) -> bool:
        """Whether the value follows from the weights and the inputs' shapes alone."""

    def downstream_of(self, sources: Sequence[int]) -> list[bool]:
        """For each node, whether it reads from one of the sources, which are in rising order, directly or not."""

    def leading_to(self, nodes: Sequence[int], stops: Callable[[str], bool]) -> list[int]:
        """The nodes and those upstream, as far as the tensors at which `stops` holds, in order."""

    def weight(self, name: str) -> Any:
        """A copy of an initializer or of a Constant's value, or None."""

    def settings(self, index: int) -> tuple[int, _Values]:
        """A node's version, and its attributes as arrays, with their defaults and without its subgraphs."""

    def bodies(self, index: int) -> dict[str, Model]: ...
    def cut(self, nodes: Sequence[int], values: _Values, output: str) -> Model:
        """The nodes as a model of their own, whose inputs are typed after `values`."""

def minimize(items: Sequence[int], holds: Callable[[list[int]], bool], most_tries: int) -> list[int]:
    """A subset for which `holds` is still true. Unless the tries run out, no single item can be dropped from it."""

def bodies_entered(model: Model, feeds: _Values) -> set[tuple[tuple[int, str], ...]]:
    """From the main graph inwards, each node's position and the attribute that holds the body."""

def with_branch_forced(model: Model, path: Sequence[tuple[int, str]]) -> Model: ...
def breach_of_standard(model: Model) -> str | None: ...
def watch_exact(
    model: Model, feeds: _Values, watch: Callable[[str, Any, str], None] | None
) -> tuple[list[Any], list[tuple[int, str, bool]], list[tuple[int, str]]]:
    """Shows `watch` the name, the value and the declared type of each tensor of the main graph.

    Returns the outputs, the nodes that were refused, with whether each is merely unsupported, and those whose
    result cannot be repeated, each with "random" or "overflow".
    """

def watch_noise(
    model: Model, feeds: _Values, names: Sequence[str], runs: int, watch: Callable[[str, Any], None]
) -> None:
    """Shows `watch` these tensors in each noisy run."""

def judge_within(
    got: Any, right: Any, *, rtol: float = 0.0, atol: float = 0.0, share: float = 0.0, any_float_type: bool = False
) -> dict[str, Any]:
    """The fields of `lockstep._check.judging.Difference`, with those of its evidence among them."""

def compare_tokens(
    original: Model,
    feeds: _Values,
    *,
    states: Mapping[str, str],
    got: Any,
    right: Any,
    coarser: Model,
    coarser_feeds: _Values,
    logits: str,
    beyond: str,
) -> list[dict[str, Any]]:
    """The fields of `lockstep._report.results.TokenChoice`, for each row. `logits` is the coarser model's name."""

class NarrowSimulator:
    """Runs a float32 model as its copy in a narrower type would run."""

    def __init__(self, model: Model, type: str) -> None: ...
    def run(self, feeds: _Values, kept: Sequence[bool], kept_weights: AbstractSet[str], casts: bool) -> list[Any]: ...
    def watch_each(self, feeds: _Values, watch: Callable[[int, list[Any], list[Any]], None]) -> None:
        """Shows `watch` each node's position, its float32 outputs, and those that it gives when it alone is narrow."""

def without_round_trips(converted: Model, original: Model) -> Model:
    """Without the casts to float16 and back that a converter has put between two float32 nodes."""

def with_nodes_named_apart(model: Model) -> tuple[Model, list[tuple[str, str, str]]]:
    """And for each node that had no name or shared it: its old name, its first output and its new name."""

# Quantised copies.

def is_quantized(model: Model) -> bool: ...
def agreement_of(original: Any, copy: Any, scores: bool) -> dict[str, Any]:
    """The `cosine`, `signal`, `noise`, `labels`, `changed`, `expected_changes` and `divergence` of one output."""

class MixedModel:
    """A float model in which any choice of nodes can be made to compute as they do in its quantised copy."""

    def __init__(
        self, original: Model, copy: Model, feeds: _Values, interface: Mapping[str, str], op_types: AbstractSet[str]
    ) -> None:
        """`interface` has the original's names for the copy's inputs and outputs. No `op_types` means all."""

    def changed(self) -> list[tuple[int, bool, bool, list[int]]]:
        """Each node's position in the original, whether it is quantised, whether it has weights, its quantisers."""

    def ways_to_keep_in_float(self, changed: int) -> list[list[int]]:
        """Unless all of one list are left in float too, ONNX Runtime quantises the node as it loads the model."""

    def quantizers(self) -> list[tuple[str, Literal["static", "dynamic", "weight"]]]: ...
    def paired(self) -> list[str]:
        """The original's computed floats that have a counterpart in the copy."""

class MixedRun:
    """A mixed model on one set of inputs."""

    def __init__(self, model: MixedModel, feeds: _Values) -> None: ...
    def run(self, selection: Sequence[bool], names: Sequence[str], *, keep: bool) -> list[Any]:
        """Reruns only what lies after the nodes in which the selection differs from the last that was kept."""

    @property
    def kept_bytes(self) -> int: ...

class Survey:
    """The errors within a quantised copy, in decibels, gathered over data sets."""

    def __init__(self, model: MixedModel) -> None: ...
    def add(self, run: MixedRun) -> None: ...
    def tensors(self) -> list[float]: ...
    def alone(self) -> list[float]: ...
    def ranges(self) -> list[dict[str, Any]]:
        """The fields of `lockstep._compare.damage.QuantizerUse` that are measured."""

# Judging.

def check(
    model: Model,
    sets: Sequence[_Values],
    runtime: Any,
    *,
    source: str | bytes | None = None,
    twin: _Values | None = None,
    thorough: bool = False,
    budget: float = 0.0,
    generated: bool = False,
    reduce: bool = False,
    anonymize: bool = False,
    states: Mapping[str, str] = ...,
    threads: int = 0,
    progress: _Progress | None = None,
) -> list[dict[str, Any]]: ...
def check_recorded(
    model: Model,
    feeds: _Values,
    recorded: _Values,
    *,
    devices: bool = True,
    rounded_constants: bool = False,
    precise: _Values | None = None,
    stretches: bool = True,
    threads: int = 0,
    progress: _Progress | None = None,
) -> dict[str, Any]: ...
def decide(verdicts: Sequence[str]) -> Literal["ok", "imprecise", "incomplete", "failed", "wrong"]: ...
def expose_all(model: Model) -> Model: ...
def generate_inputs(
    model: Model, given: _Values, shapes: Mapping[str, Sequence[int]], seed: int
) -> tuple[_Values, dict[str, str], list[str]]: ...

_Generated: TypeAlias = tuple[_Values, dict[str, str], list[str], str, bool, int | None]

def complete_inputs(
    model: Model,
    given: _Values,
    *,
    shapes: Mapping[str, Sequence[int]],
    seed: int,
    states: Mapping[str, str],
    config: object,
) -> tuple[_Values, dict[str, str], list[str]]: ...
def hand_over(model: Model, feeds: _Values, to: Model, *, config: object) -> _Values: ...
def generate_sets(
    model: Model,
    *,
    given: _Values,
    shapes: Mapping[str, Sequence[int]],
    seed: int,
    count: int,
    thorough: bool,
    steps: int | None,
    states: Mapping[str, str],
    config: object,
) -> tuple[list[_Generated], _Values | None]: ...
def generate_steps(
    model: Model, feeds: _Values, *, seed: int, steps: int | None, states: Mapping[str, str], config: object
) -> tuple[list[_Generated], list[str]]: ...
def takes_padding(model: Model) -> bool: ...
def size_named(text: str, sizes: Mapping[str, int]) -> int | None: ...
def open_sizes(model: Model) -> list[tuple[str, int, str]]: ...
def states_of(model: Model, named: Mapping[str, str], config: object = None) -> tuple[dict[str, str], str, str]: ...
def reduce(
    model: Model, feeds: _Values, fails: Callable[[Model, _Values], bool], *, anonymize: bool = False
) -> tuple[Model, _Values, list[str]]: ...

# Converting.

DEFAULT_OPSET: int

def format_names() -> list[str]: ...
def identify(paths: Sequence[str]) -> tuple[str, list[str]]: ...
def import_model(
    format: str,
    paths: Sequence[str],
    *,
    opset: int = ...,
    inputs: Sequence[tuple[str, int, Sequence[int] | None]] = ...,
    dynamic_batch: bool = True,
    list_initializers: bool = False,
    name: str = "",
) -> Model: ...
def output_paths(format: str, output: str) -> list[str]: ...
def export_model(model: Model, format: str, paths: Sequence[str]) -> None: ...
def tidy(model: Model) -> Model: ...
def mxnet_checkpoint(model: Model, feeds: dict[str, Any]) -> tuple[bytes, bytes]: ...
def convert_opset(model: Model, opset: int) -> Model: ...
def input_types(model: Model) -> list[tuple[str, int]]: ...
