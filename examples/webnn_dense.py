"""Builds a dense layer with the WebNN API, and runs it on the GPU if there is one."""

import numpy as np

from tensorweld import webnn

context = webnn.ML().create_context(power_preference="high-performance")
builder = context.create_graph_builder()
x = builder.input("x", [{"name": "batch", "maxSize": 64}, 3], "float32")
weights = builder.constant(np.array([[1, 2, 3], [-1, -1, -1]], np.float32))
graph = builder.build({"y": builder.relu(builder.gemm(x, weights, b_transpose=True, label="dense"))})

y = context.compute(graph, {"x": [[1, 2, 3], [4, 5, 6]]})["y"]
print("GPU:" if context.accelerated else "CPU:", y.tolist())
print(context.report(graph))
