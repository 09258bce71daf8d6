"""Test cases, archives and attached functions."""

import io
import os
import resource
import struct
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal, assert_equal
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_function, parse_model

from lockstep import Evaluator, LockstepError, cases

FORMATS = ["protobuf", "zip", "compressed_zip", "folder"]
HEAD = '<ir_version: 9, opset_import: ["" : 18, "custom" : 2]>'
X = np.array([1, -2], np.float32)


def with_weights(weights):
    """A model whose outputs are these weights."""
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    outputs = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors]
    return helper.make_model(helper.make_graph([], "g", [], outputs, tensors), doc_string="kept", model_version=7)


def passing(types):
    """A model whose outputs are its inputs."""
    infos = [helper.make_value_info(name, kind) for name, kind in types.items()]
    return helper.make_model(helper.make_graph([], "g", infos, infos))


def tensor_type(number):
    return helper.make_tensor_type_proto(number, None)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def placeholder_model(name="w"):
    model = with_weights({name: X})
    model.graph.initializer[0].raw_data = b"__EXTERNAL"
    return model.SerializeToString()


def write_zip(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return path


class TestTestCases:
    def test_every_kind_of_value_survives(self, tmp_path):
        single = tensor_type(TensorProto.FLOAT)
        sequence, by_name = (
            helper.make_sequence_type_proto(single),
            helper.make_map_type_proto(TensorProto.STRING, single),
        )
        kinds = {
            "sequence": (sequence, [X, X[:1]]),
            "empty": (sequence, []),
            "map": (by_name, {"a": 0.5, "b": 2.0}),
            "maps": (
                helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, single)),
                [{3: 1.0}],
            ),
            "some": (helper.make_optional_type_proto(sequence), [X]),
            "none": (helper.make_optional_type_proto(single), None),
            "text": (tensor_type(TensorProto.STRING), np.array(["é", ""], object)),
        }
        for dtype in (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.int4):
            kinds[dtype.__name__] = tensor_type(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))), X.astype(dtype)
        model = passing({name: kind for name, (kind, _) in kinds.items()})
        values = {name: value for name, (_, value) in kinds.items()}
        folder = cases.export_as_test_case(model, list(values.values()), values, "all", tmp_path)
        assert folder == str(tmp_path / "test_all")
        message, inputs, outputs = cases.load_test_case(folder)
        assert message == model.SerializeToString()
        assert list(inputs) == list(values)
        assert_equal([inputs, outputs], [values, values])
        assert inputs["bfloat16"].dtype == ml_dtypes.bfloat16
        stored = onnx.SequenceProto.FromString((tmp_path / "test_all/test_data_set_0/input_0.pb").read_bytes())
        assert_equal(numpy_helper.to_list(stored), values["sequence"])

    def test_many_unnamed_files_go_by_their_numbers(self, tmp_path):
        model = passing({f"v{i}": tensor_type(TensorProto.INT64) for i in range(12)})
        model.graph.initializer.append(numpy_helper.from_array(np.array(0), "v0"))
        onnx.save(model, tmp_path / "model.onnx")
        for n in range(11):
            (tmp_path / f"test_data_set_{n}").mkdir()
            for i in range(11):
                onnx.save_tensor(
                    numpy_helper.from_array(np.array([n, i + 1])), tmp_path / f"test_data_set_{n}/input_{i}.pb"
                )
        expected = [{f"v{i}": [n, i] for i in range(1, 12)} for n in range(11)]
        assert_equal([data.inputs for data in cases.load_data_sets(tmp_path)], expected)

    def test_an_initializer_among_the_inputs_may_be_skipped_or_overridden(self, tmp_path):
        model = parse_model(
            f"{HEAD} g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {{0, 0}}> {{y = Add(x, w)}}"
        )
        folder = cases.export_as_test_case(model, X, X, "w", tmp_path)
        cases.export_as_test_case(model, [2 * X, X], [3 * X], "w", tmp_path, append=True)
        assert_equal(cases.load_test_case(folder)[1], {"x": X})
        assert_equal(cases.load_test_case(folder, 1)[1:], ({"w": 2 * X, "x": X}, {"y": 3 * X}))

    def test_exporting_again_replaces_the_data_sets_unless_it_fails(self, tmp_path):
        model = passing({"x": tensor_type(TensorProto.FLOAT)})
        folder = cases.export_as_test_case(model, [{"x": X}, {"x": -X}], [[X], [-X]], "again", tmp_path)
        assert_equal(cases.load_data_sets(folder), [({"x": X}, {"x": X}), ({"x": -X}, {"x": -X})])
        before = contents(tmp_path)
        for name in ("again", "new"):
            with pytest.raises(LockstepError, match="no output 'z'"):
                cases.export_as_test_case(model, 2 * X, {"z": X}, name, tmp_path)
        with pytest.raises(LockstepError, match="path separator"):
            cases.export_as_test_case(model, X, X, "again/../../out", tmp_path)
        assert contents(tmp_path) == before
        cases.export_as_test_case(model, X, X, "again", tmp_path)
        assert len(cases.load_data_sets(folder)) == 1


class TestArchives:
    @pytest.mark.parametrize("format", FORMATS)
    def test_a_model_comes_back_unchanged_and_stays_in_its_folder(self, format, tmp_path):
        names = ["a/b", "a", "../out", "/abs", "__MODEL_PROTO", "onnx::Conv_1", "é", "x" * 300]
        weights = {name: np.full(2000, i, np.float32) for i, name in enumerate(names)}
        weights |= {"text": np.array(["a"], object), "empty": X[:0], "packed": X.astype(ml_dtypes.int4)}
        model = with_weights(weights)
        cases.save_model(model, tmp_path / "saved", format)
        assert os.listdir(tmp_path) == ["saved"]
        assert cases.load_model(tmp_path / "saved") == model
        assert_equal(Evaluator(tmp_path / "saved").run(None, {}), list(weights.values()))

    @pytest.mark.parametrize(
        ("format", "method"), [("zip", zipfile.ZIP_STORED), ("compressed_zip", zipfile.ZIP_DEFLATED)]
    )
    def test_the_layout_is_pytorchs(self, format, method, tmp_path):
        cases.save_model(with_weights({"w": np.zeros(99, np.float32)}), tmp_path / "m.zip", format)
        with zipfile.ZipFile(tmp_path / "m.zip") as archive:
            assert archive.namelist() == ["__MODEL_PROTO", "w"]
            assert (archive.read("w"), archive.getinfo("w").compress_type) == (bytes(396), method)
            assert onnx.load_from_string(archive.read("__MODEL_PROTO")).graph.initializer[0].raw_data == b"__EXTERNAL"

    @pytest.mark.parametrize("format", FORMATS)
    def test_a_failed_write_leaves_the_old_files_whole(self, format, tmp_path):
        cases.save_model(with_weights({"a": X, "b": X}), tmp_path / "saved", format)
        before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
        larger = with_weights({"a": -X, "b": np.random.default_rng(0).random(2**20)})
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
        try:
            with pytest.raises(LockstepError, match="cannot write"):
                cases.save_model(larger, tmp_path / "saved", format)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == before

    def test_saving_does_not_follow_a_link_out_of_the_folder(self, tmp_path):
        for name in ("saved", "other"):
            (tmp_path / name).mkdir()
        (tmp_path / "saved/layer").symlink_to(tmp_path / "other")
        with pytest.raises(LockstepError, match="leaves the folder"):
            cases.save_model(with_weights({"layer/w": X}), tmp_path / "saved", "folder")
        assert os.listdir(tmp_path / "other") == []

    @pytest.mark.parametrize("name", ["../secret", "link"])
    def test_loading_does_not_leave_the_folder(self, name, tmp_path):
        (tmp_path / "secret").write_bytes(X.tobytes())
        (tmp_path / "model").mkdir()
        (tmp_path / "model/link").symlink_to(tmp_path / "secret")
        (tmp_path / "model/__MODEL_PROTO").write_bytes(placeholder_model(name))
        with pytest.raises(LockstepError, match="leaves the model's folder"):
            Evaluator(tmp_path / "model")

    @pytest.mark.parametrize(
        ("entries", "message"),
        [
            ({"model.onnx": b"x"}, "no entry '__MODEL_PROTO'"),
            ({"__MODEL_PROTO": placeholder_model()}, "no entry 'w'"),
            ({"__MODEL_PROTO": placeholder_model(), "w": b"abc"}, "needs 8 bytes of data, but has 3"),
            ({"__MODEL_PROTO": placeholder_model("../w"), "../w": X.tobytes()}, "leaves the archive"),
            ({"__MODEL_PROTO": bytes(2**24)}, "would expand to 16777216 bytes"),
        ],
    )
    def test_a_bad_zip_is_refused(self, entries, message, tmp_path):
        with pytest.raises(LockstepError, match=f"bad.zip: .*{message}"):
            Evaluator(write_zip(tmp_path / "bad.zip", entries))

    @pytest.mark.parametrize(("stated", "message"), [(8, "not of the size|damaged"), (2**31, "would expand")])
    def test_a_stated_size_is_not_trusted(self, stated, message, tmp_path):
        path = write_zip(tmp_path / "bad.zip", {"__MODEL_PROTO": placeholder_model(), "w": bytes(123456)})
        with pytest.raises(LockstepError, match=message):
            Evaluator(path.read_bytes().replace(struct.pack("<I", 123456), struct.pack("<I", stated)))

    def test_the_text_syntax(self, tmp_path):
        path = tmp_path / "model.onnxtxt"
        path.write_text(f"# A comment.\n{HEAD} g (float[2] x) => (float[2] y) {{y = Neg(x)}}")
        assert_array_equal(Evaluator(path).run(None, {"x": X})[0], -X)
        for text in ("hello", "g (" + "seq(" * 10**5, "g () => () {" + "y = If <b = g () => () {" * 10**5):
            path.write_text(text)
            with pytest.raises(LockstepError, match="not in ONNX's syntax") as error:
                Evaluator(path)
            assert len(str(error.value)) < 600

    def test_external_data_in_a_hugging_face_cache(self, tmp_path):
        blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/rev/onnx"
        elsewhere = tmp_path / "models--c--d/blobs"
        for folder in (blobs, snapshot, elsewhere):
            folder.mkdir(parents=True)
        onnx.save(with_weights({"w": X}), blobs / "1", save_as_external_data=True, location="data", size_threshold=0)
        (snapshot / "model.onnx").symlink_to("../../../blobs/1")
        (snapshot / "data").symlink_to("../../../blobs/data")
        assert_array_equal(Evaluator(snapshot / "model.onnx").run(None, {})[0], X)
        assert cases.load_model(snapshot / "model.onnx") == with_weights({"w": X})
        (snapshot / "data").unlink()
        (snapshot / "data").symlink_to((blobs / "data").rename(elsewhere / "data"))
        with pytest.raises(LockstepError, match="leaves the model's folder"):
            Evaluator(snapshot / "model.onnx")

    @pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
    @pytest.mark.parametrize("format", ["protobuf", "zip", "folder"])
    def test_loading_holds_the_weights_once(self, format, tmp_path):
        cases.save_model(with_weights({"w": np.ones(2**24, np.float32)}), tmp_path / "saved", format)
        code = """if True:
            import sys
            from lockstep import Evaluator
            peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
            before = peak()
            Evaluator(sys.argv[1])
            print((peak() - before) / 2**16)"""
        assert float(subprocess.check_output([sys.executable, "-c", code, tmp_path / "saved"])) < 1.4


class TestAttachFunctions:
    @staticmethod
    def function(name, body, version=1, domain="custom"):
        imports = f'opset_import: ["" : 18, "{domain}" : {version}, "other" : 1]'
        return parse_function(f'<domain: "{domain}", {imports}> {name} (x) => (y) {{y = {body}(x)}}')

    def test_looks_through_subgraphs_and_functions_once_each(self):
        model = parse_model(f"""{HEAD} g (bool c, float[2] x) => (float[2] y) {{
            t = custom.A(x)
            y = If(c) <then_branch = p () => (float[2] a) {{a = custom.B(t)}},
                       else_branch = q () => (float[2] b) {{b = custom.A(t)}}>}}""")
        scripted = SimpleNamespace(to_function_proto=lambda: self.function("A", "other.Leaf", 2))
        leaf = parse_function('<domain: "other", opset_import: ["" : 18]> Leaf (x) => (y) {y = Neg(x)}')
        offered = [self.function("Unused", "Abs"), scripted, self.function("B", "Relu", 2), leaf]
        as_bytes = cases.attach_functions(model.SerializeToString(), offered)
        assert cases.attach_functions(cases.attach_functions(model, offered), offered).SerializeToString() == as_bytes
        assert [function.name for function in model.functions] == ["Leaf", "A", "B"]
        onnx.checker.check_model(model, full_check=True)
        assert_array_equal(onnxruntime.InferenceSession(as_bytes).run(None, {"c": np.array(True), "x": X})[0], [0, 2])

    def test_takes_the_newest_version_not_above_the_opset(self):
        model = parse_model(f"{HEAD} g (float[2] x) => (float[2] y) {{y = custom.A(x)}}")
        cases.attach_functions(model, [self.function("A", op, v) for op, v in (("Abs", 1), ("Neg", 2), ("Relu", 3))])
        assert_array_equal(Evaluator(model).run(None, {"x": X})[0], -X)

    def test_names_each_that_is_missing(self):
        model = parse_model(
            f"{HEAD} g (x) => (y) {{a = custom.A(x) b = com.microsoft.C(a) c = mine.D(b) y = custom.B(c)}}"
        )
        before = model.SerializeToString()
        with pytest.raises(LockstepError, match=r"missing: custom::A at opset 2, .* too new; custom::B at opset 2$"):
            cases.attach_functions(model, [self.function("A", "Neg", 3)], kernel_domains=["mine"])
        assert model.SerializeToString() == before


def test_pytorchs_keywords(tmp_path):
    model = passing({"x": tensor_type(TensorProto.FLOAT)}).SerializeToString()
    folder = cases.export_as_test_case(model_bytes=model, inputs_data=[X], outputs_data=[-X], name="a", dir=tmp_path)
    assert_equal(cases.load_test_case(folder), (model, {"x": X}, {"x": -X}))
    with pytest.raises(TypeError, match="'model' or 'model_bytes' is given twice"):
        cases.export_as_test_case(model, [X], [X], "a", tmp_path, model_bytes=model)
    with pytest.raises(TypeError, match="'outputs' or 'outputs_data' is missing"):
        cases.export_as_test_case(model, [X], name="a", dir=tmp_path)


FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)


@pytest.mark.parametrize(
    ("kind", "value", "message", "read"),
    [
        (FLOATS, X, onnx.TensorProto, numpy_helper.to_array),
        (FLOATS, [1, -2], onnx.TensorProto, numpy_helper.to_array),
        (helper.make_sequence_type_proto(FLOATS), [X, -X], onnx.SequenceProto, numpy_helper.to_list),
        (helper.make_optional_type_proto(FLOATS), X, onnx.OptionalProto, numpy_helper.to_optional),
        (helper.make_optional_type_proto(FLOATS), None, onnx.OptionalProto, numpy_helper.to_optional),
        (
            helper.make_map_type_proto(TensorProto.INT64, FLOATS),
            {3: np.array(4, np.float32)},
            onnx.MapProto,
            numpy_helper.to_dict,
        ),
    ],
)
def test_one_value_is_written_as_onnx_reads_it(kind, value, message, read, tmp_path):
    cases.export_data(value, helper.make_value_info("v", kind), tmp_path / "v.pb")
    cases.export_data(value, value_info_proto=helper.make_value_info("v", kind), f=(file := io.BytesIO()))
    assert file.getvalue() == (tmp_path / "v.pb").read_bytes()
    assert message.FromString(file.getvalue()).name == "v"
    assert_equal(read(message.FromString(file.getvalue())), value)


@pytest.mark.parametrize(
    ("kind", "value"), [(helper.make_sequence_type_proto(FLOATS), X), (FLOATS, {1: 2.0}), (FLOATS, None)]
)
def test_a_value_of_another_kind_is_not_written(kind, value, tmp_path):
    with pytest.raises(LockstepError, match="the value for 'v' is no"):
        cases.export_data(value, helper.make_value_info("v", kind), tmp_path / "v.pb")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("format", FORMATS[:3])
def test_a_model_is_saved_to_an_open_file(format):
    model, file = with_weights({"w": X}), io.BytesIO()
    cases.save_model(model, file, format)
    assert zipfile.is_zipfile(file) == (format != "protobuf")
    file.seek(0)
    assert cases.load_model(file) == model


def test_an_open_file_goes_by_its_name_and_must_suit(tmp_path):
    model, path = with_weights({"w": X}), tmp_path / "m.zip"
    with open(path, "wb") as file:
        cases.save_model(model, file)
        assert zipfile.is_zipfile(path)
        with pytest.raises(LockstepError, match="needs a path"):
            cases.save_model(model, file, "folder")
    for mode, source, message in [("a", model, "binary mode"), ("rb", model, "cannot write"), ("ab", path, "an input")]:
        with open(path, mode) as file, pytest.raises(LockstepError, match=message):
            cases.save_model(source, file)
    assert cases.load_model(path) == model
