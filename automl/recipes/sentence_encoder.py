"""A pretrained sentence encoder, from a folder or from the local copy of a model hub's, run by onnxruntime."""

import functools
import hashlib
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from snugfit.automl.data.cells.strings import Strings
from snugfit.automl.errors import InputError
from snugfit.automl.storage import read_json
from snugfit.automl.units import MIB
from snugfit.trainers.base.arrays import Array

GRAPHS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # the quickest first
TOKENIZER = "tokenizer.json"
MOST_WAIT_SECONDS = 86_400
POOLING = "1_Pooling/config.json"
FOLDER_VARIABLE = "SNUGFIT_TEXT_MODEL"
MOST_TOKENS = 128  # the time grows with them, and such encoders are trained on no more
MOST_CHARACTERS = 16 * MOST_TOKENS
REMEMBERED_TEXTS = 6000  # explaining predicts the same sample again and again
LIBRARY_BYTES = 110 * MIB  # onnxruntime, the tokenizer and the remembered vectors
GRAPH_COPIES = 3  # while it is loaded and optimised


@dataclass(frozen=True)
class EncoderFiles:
    name: str  # as the user gave it
    graph: Path
    folder: Path

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256((self.folder / TOKENIZER).read_bytes())
        with self.graph.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest()

    @property
    def needed_bytes(self) -> int:
        return LIBRARY_BYTES + GRAPH_COPIES * self.graph.stat().st_size


def _require_libraries() -> None:
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError('A text model needs an extra. Install it, with `pip install ".[text]"` in the checkout.')


def _from_hub(name: str, fetch: bool) -> Path:
    """The folder of the hub's local copy."""
    import huggingface_hub as hub
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    try:
        folder = Path(hub.hf_hub_download(name, TOKENIZER, local_files_only=True)).parent
        if not fetch or any((folder / graph).is_file() for graph in GRAPHS):
            return folder
    except (OSError, ValueError):
        if not fetch:
            raise
    # Mirrors ask for a timeout of decades, which overflows in the client's wait for a connection.
    hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, MOST_WAIT_SECONDS)
    listed = hub.list_repo_files(name)
    graphs = [graph for graph in GRAPHS if graph in listed]
    hub.snapshot_download(name, allow_patterns=[POOLING, *graphs[:1]])
    return Path(hub.hf_hub_download(name, TOKENIZER)).parent  # last, so that a folder which has it is whole


def find_encoder(name: str, fetch: bool = False) -> EncoderFiles:
    """Nothing is downloaded unless `fetch` is set."""
    _require_libraries()
    folder = Path(os.environ.get(FOLDER_VARIABLE, name) if not fetch else name)
    if not folder.is_dir():
        try:
            folder = _from_hub(name, fetch)
        except Exception as error:  # the hub's client raises its transport's errors too
            if fetch:
                cause = str(error).strip().splitlines()[0]
                raise InputError(
                    f"--text-model {name} is no folder, and the model hub did not give it: {cause}"
                ) from None
            raise InputError(
                f"The model needs the text encoder {name!r}, which is not on this machine. "
                f"Fetch it with `hf download`, or set {FOLDER_VARIABLE} to its folder."
            ) from None
    graph = next((folder / graph for graph in GRAPHS if (folder / graph).is_file()), None)
    if graph is None or not (folder / TOKENIZER).is_file():
        raise InputError(
            f"The text encoder {name!r} must hold {TOKENIZER} and model.onnx, as Xenova/all-MiniLM-L6-v2 does."
        )
    return EncoderFiles(name, graph.absolute(), folder.absolute())


class SentenceEncoder:
    """Texts run one at a time: an 8-bit model scales a whole batch together, so its rows would affect each other."""

    def __init__(self, files: EncoderFiles) -> None:
        import onnxruntime
        import tokenizers

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # the callers' threads share out the texts
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(str(files.graph), options, ["CPUExecutionProvider"])
            self._tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / TOKENIZER)).compile()
        except MemoryError:
            raise
        except Exception as error:  # both libraries raise plain exceptions
            raise InputError(f"The text encoder {files.name!r} cannot be loaded: {error}") from None
        tokenizers.set_max_threads(1)
        self._truncation = tokenizers.Truncation(MOST_TOKENS)
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        pooling = files.folder / POOLING
        self._first_token = pooling.is_file() and bool(read_json(pooling).get("pooling_mode_cls_token"))
        self._vector = functools.lru_cache(REMEMBERED_TEXTS)(self._encode)
        self.dimensions = len(self._vector(""))

    def _encode(self, text: str) -> Array:
        tokens = np.array([self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids], np.int64)
        given: dict[str, Any] = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        states = self._session.run(None, {name: given.get(name, np.zeros_like(tokens)) for name in self._inputs})[0][0]
        if states.ndim == 2:  # one for each token
            states = states[0] if self._first_token else states.mean(axis=0)
        return np.asarray(states / (np.linalg.norm(states) + 1e-12), np.float16)  # as the cache keeps them

    def __call__(self, texts: Strings) -> Array:
        """[rows, dimensions], each of length 1."""
        vectors = np.empty((texts.rows, self.dimensions), np.float16)
        for row in range(texts.rows):
            vectors[row] = self._vector(texts.text(row)[:MOST_CHARACTERS])
        return vectors


@functools.lru_cache(1)
def open_encoder(files: EncoderFiles) -> SentenceEncoder:
    return SentenceEncoder(files)
