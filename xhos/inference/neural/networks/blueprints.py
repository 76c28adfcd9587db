"""A user's Keras model as plain data, which Keras alone can build again.

Keras describes a model as JSON that names a class for each part. Only the parts that it ships for
arithmetic are let through, both from a model and from a file. So building one runs nobody's code.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from xhos.checks import InputError

LIBRARIES = ("keras", "tf_keras")
#: The parts that are let through, as module and class.
_ALLOWED = re.compile(
    r"keras\.(layers|initializers|regularizers|activations|ops)\.\w+"
    r"|keras\.src\.ops\.(numpy|nn|math|linalg)\.\w+"
    r"|keras\.src\.ops\.core\.(Cast|Slice|StopGradient|Unstack)"
    r"|(keras\.|keras\.src\.models\.functional\.|tf_keras\.src\.engine\.functional\.)?"
    r"(Functional|Sequential|DTypePolicy)"
    r"|tf_keras\.src\.layers\.core\.tf_op_layer\.(TFOp|SlicingOp)Lambda"
    r"|__(keras_tensor|tensor|numpy|tuple|slice|ellipsis)__"
)
#: These layers hold code, or read files. Keras may find one by its name alone, whatever the module.
_REFUSED = re.compile(
    r"Lambda|(TFSM|Jax|Flax|TensorFlowOp)Layer|TorchModuleWrapper|\w+Lookup|TextVectorization"
    r"|(Class|Instance)(Method|Property)|(Dense|Sequence)Features"
)
#: The functions of TensorFlow that a model of tf_keras may apply to its tensors.
_FUNCTIONS = re.compile(
    r"(math|nn|linalg|__operators__)\.\w+"
    r"|cast|clip_by_value|concat|expand_dims|identity|reshape|split|stack|(compat\.v1\.)?"
    r"(pad|squeeze|transpose)"
)
REMEDY = (
    "Build it as a Sequential or functional model from Keras's own layers, with activations by "
    'name, such as "relu". In place of a Lambda or a layer of your own, apply keras.ops to the '
    "tensors, as in x = keras.ops.square(x)."
)


def dictionaries(node: object) -> Iterator[dict]:
    """Every dictionary within decoded JSON."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from dictionaries(child)


def _foreign_part(part: dict) -> str | None:
    """The name of a part, unless it is let through."""
    kind, config = part["class_name"], part.get("config")
    if kind == "function":
        kind = config
    # Keras joins the module and the name, so a dot in the name would give a class two spellings.
    if not (isinstance(kind, str) and kind.isidentifier()):
        return str(kind)
    full_name = f"{part['module']}.{kind}" if part.get("module") else kind
    if not _ALLOWED.fullmatch(full_name) or _REFUSED.fullmatch(kind):
        return kind
    if part.get("registered_name") not in (None, kind):
        return str(part["registered_name"])
    if isinstance(config, dict) and not _FUNCTIONS.fullmatch(config.get("function", "identity")):
        return f"tf.{config['function']}"
    return None


@dataclass(frozen=True, eq=False)
class Blueprint:
    """The ``config`` of a model of one of the ``LIBRARIES``, which has so many ``outputs``.

    ``frozen`` has the weights that are not trained, by their position. A trained ensemble holds
    them among its own, so a file has none here.
    """

    name: str
    library: str
    config: str
    outputs: int
    frozen: Mapping[int, np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.library not in LIBRARIES:
            raise InputError(f"The network {self.name} is not of Keras, but of {self.library!r}.")
        for part in dictionaries(json.loads(self.config)):
            foreign = _foreign_part(part) if "class_name" in part else None
            if foreign is None:
                continue
            if part.get("module") == "keras.constraints":
                raise InputError(
                    f"The network {self.name} has the constraint {foreign}, which xhos's training "
                    "would not keep. Use a regulariser instead."
                )
            raise InputError(
                f"The network {self.name} holds {foreign}, which a saved posterior could not build "
                f"again without running code. {REMEDY}"
            )

    @property
    def fingerprint(self) -> str:
        """A digest of the layers and their links.

        Keras numbers the layers of a whole process, so the same model has other names each time.
        """
        parts = dictionaries(json.loads(self.config))
        names = dict.fromkeys(part["name"] for part in parts if isinstance(part.get("name"), str))
        numbers = {json.dumps(name): f"#{number}" for number, name in enumerate(names)}
        text = re.sub(r'"shared_object_id": \d+', "", self.config)
        text = re.sub(r'"[^"]*"', lambda word: numbers.get(word[0], word[0]), text)
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    def seeded(self, seeds: np.random.Generator) -> str:
        """The config, with a new seed for each initialiser and random layer.

        A seed of its own is added in, so that it has its effect and an ensemble's members differ.
        """
        model = json.loads(self.config)
        for part in dictionaries(model):
            config = part.get("config")
            if isinstance(config, dict) and "seed" in config:
                config["seed"] = (int(seeds.integers(1, 2**31)) + (config["seed"] or 0)) % 2**31
                if self.library == "tf_keras" and part.get("module") == "keras.layers":
                    # Its state is then a variable, which a checkpoint can hold.
                    config["rng_type"] = "stateful"
        return json.dumps(model)
