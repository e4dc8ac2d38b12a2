"""Copies of a GGUF file with other metadata."""

import gguf


def edited(source, target, change):
    """`change` gets the metadata as a dict, and may alter or delete values, or add a token's id."""
    reader = gguf.GGUFReader(source)
    fields = {key: field for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    values = {key: field.contents() for key, field in fields.items()}
    change(values)
    writer = gguf.GGUFWriter(target, values.pop("general.architecture"))
    for key, value in values.items():
        types = fields[key].types if key in fields else [gguf.GGUFValueType.UINT32]
        writer.add_key_value(key, value, types[0], types[-1] if types[1:] else None)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target
