"""ONNX Runtime embedding sentences of several lengths with MiniLM."""

import itertools

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from timing import measure

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
session = onnxruntime.InferenceSession(path, options)
requests = itertools.cycle(
    {wanted.name: np.ones((1, length), np.int64) for wanted in session.get_inputs()}
    for length in (8, 16, 32, 12, 64)
)

measure(lambda: session.run(None, next(requests)), steps_per_turn=20)
