// Saves one run of a model as an .npz file, for `lockstep replay`. Paste it into your program, or import it.
//
//   const bytes = await recording({ ...feeds, ...(await session.run(feeds)) });
//   fs.writeFileSync("recording.npz", bytes);          // In Node.
//   link.href = URL.createObjectURL(new Blob([bytes])); // In a browser, with link.download = "recording.npz".
//
// A tensor is { type, dims, data }, as those of ONNX Runtime Web, Node and React Native are.

const NUMPY_TYPES = {
  float16: "<f2", float32: "<f4", float64: "<f8", bool: "|b1",
  int8: "|i1", int16: "<i2", int32: "<i4", int64: "<i8",
  uint8: "|u1", uint16: "<u2", uint32: "<u4", uint64: "<u8",
};

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

const utf8 = (text) => new TextEncoder().encode(text);
const u16 = (n) => Uint8Array.of(n, n >>> 8);
const u32 = (n) => Uint8Array.of(n, n >>> 8, n >>> 16, n >>> 24);

function joined(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
  return whole;
}

function npy(name, type, dims, data) {
  let descr = NUMPY_TYPES[type];
  const count = Array.from(dims, Number).reduce((a, b) => a * b, 1);
  let bytes = count * Number(descr?.slice(2));
  if (type === "string") {
    const texts = data.map((text) => Array.from(text, (letter) => letter.codePointAt(0)));
    const width = texts.reduce((most, text) => Math.max(most, text.length), 1);
    [descr, bytes, data] = [`<U${width}`, count * width * 4, new Uint32Array(texts.length * width)];
    texts.forEach((text, i) => data.set(text, i * width));
  }
  if (!descr) throw new Error(`cannot record '${name}': its type is ${type}`);
  if (data.byteLength !== bytes) throw new Error(`cannot record '${name}': its data is not a ${type}[${dims}]`);
  const shape = Array.from(dims, (size) => `${size},`).join("");
  const header = utf8(`{'descr': '${descr}', 'fortran_order': False, 'shape': (${shape})}\n`);
  const values = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return joined([[0x93], utf8("NUMPY"), [1, 0], u16(header.length), header, values]);
}

export async function recording(tensors) {
  const entries = [], directory = [];
  let offset = 0;
  for (const [name, tensor] of Object.entries(tensors)) {
    // getData brings a tensor back from the GPU.
    const file = npy(name, tensor.type, tensor.dims, tensor.getData ? await tensor.getData() : tensor.data);
    const path = utf8(`${name}.npy`);
    const crc = ~file.reduce((sum, byte) => CRC_TABLE[(sum ^ byte) & 255] ^ (sum >>> 8), ~0);
    // A zip entry: version 2.0, a name in UTF-8, no compression, dated 1 January 1980.
    const entry = joined([
      u16(20), u16(0x800), u16(0), u16(0), u16(33), u32(crc), u32(file.length), u32(file.length), u16(path.length), u16(0),
    ]);
    entries.push(u32(0x04034b50), entry, path, file);
    directory.push(u32(0x02014b50), u16(20), entry, new Uint8Array(10), u32(offset), path);
    offset += 4 + entry.length + path.length + file.length;
  }
  const listing = joined(directory), count = Object.keys(tensors).length;
  if (count > 0xffff || offset > 0xffffffff) throw new Error("too much to record: use `lockstep probe --size`");
  return joined([...entries, listing, u32(0x06054b50), u32(0), u16(count), u16(count), u32(listing.length), u32(offset), u16(0)]);
}
