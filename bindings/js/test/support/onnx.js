/** Writes a small ONNX model. The numbers are those of the fields in onnx.proto. */
const FLOAT = 1;

const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)]);

function field(number, value) {
  if (typeof value === "number") return Buffer.from([...varint(number << 3), ...varint(value)]);
  const bytes = Array.isArray(value) ? Buffer.concat(value) : Buffer.from(value);
  return Buffer.concat([
    Buffer.from([...varint((number << 3) | 2), ...varint(bytes.length)]),
    bytes,
  ]);
}

function valueInfo(name, shape) {
  const dimensions = shape.map((size) => field(1, [field(1, size)]));
  return [field(1, name), field(2, [field(1, [field(1, FLOAT), field(2, dimensions)])])];
}

/** y = x @ w, where w is `size` by `size` ones. */
export function matMulModel(size) {
  const ones = new Float32Array(size * size).fill(1).buffer;
  const weights = [field(1, size), field(1, size), field(2, FLOAT), field(8, "w"), field(9, ones)];
  const graph = [
    field(1, [field(1, "x"), field(1, "w"), field(2, "y"), field(4, "MatMul")]),
    field(2, "graph"),
    field(5, weights),
    field(11, valueInfo("x", [1, size])),
    field(12, valueInfo("y", [1, size])),
  ];
  return Buffer.concat([field(1, 8), field(7, graph), field(8, [field(2, 17)])]);
}
