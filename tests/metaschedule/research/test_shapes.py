import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_records import public_data

import metaschedule as ms
from metaschedule import ops, te
from metaschedule.ops import shape_lists

FIRST, SECOND = ops.matmul(1760, 16, 32), ops.matmul(8, 7000, 4, a_t=True)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("shapes") / "layers.csv"

    def run(text, operator=ops.matmul, **fixed):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return shape_lists.read_shapes(path, operator, **fixed)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,a_t\n1760,16,32,false\n8,7000,4,true",
        "\ufeffM;N;K;A_T\r\n1760;16;32;FALSE\r\n;;;\r\n\r\n8;7000;4;TRUE\r\n;;;\r\n",
        "Layers; of m, a model\n\nA T\tk\tn\tm\n\t32\t16\t1760\nyes\t4\t7000\t8\n",
        'sep=,\r"m ", "n", k, a-t,\r1.76E+03, 16.0, "32", 0,\r  \r８, 7\xa0000, 4, 1,\r',
        'layer,m,n,k,a_t\n"caf\xe9,\nau lait",1760,16,32,no\nb,8,7000,4,1\nTotal,1768,7016,36,\n',
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    assert list(read(text).items()) == [(FIRST, 1), (SECOND, 1)]


def test_repeated_rows_are_counted_and_other_columns_noted(read, capsys):
    assert read("layer,m,n\nq,1760,16\nk,1760,16\n", k=32) == {FIRST: 2}
    assert "ignoring the columns ['layer']" in capsys.readouterr().err


def test_ranges_windows_and_text(read):
    found = read("n,h,w,ci,co,kernel,dtype\n1..4,8,8,2,2,3 × 1,float64\n", ops.conv2d)
    assert list(found) == [ops.conv2d(te.var("n", 1, 4), 8, 8, 2, 2, (3, 1), dtype="float64")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nM,N,K\n1,2,3\n\n4,five,6\n", "row 6, column 'N': .*'five'"),
        ("m,n,k\n1,,3\n", "row 2, column 'n': the cell is empty"),
        ("m,n,k\n1,2.5,3\n", "row 2, column 'n'"),
        ("m,n,k,a_t\n1,2,3,maybe\n", "row 2, column 'a_t'"),
        ('m,n,k\n"1,760",2,3\n', "row 2, column 'm': '1,760' is ambiguous"),
        ("m;n;k\n7.000;2;3\n", "row 2, column 'm': '7.000' is ambiguous"),
        ("m,n,k\n1,760,2,3\n", "row 2: it has 4 cells"),
        ("m,n,k,a_t\n1,2,3", "row 2: it has 3 cells"),
        ('m,n,k,note\n1,2,3,"wide\n4,5,6,\n', "row 2: .*quotation mark"),
        ("m,n,k\n1,-2,3\n", "row 2: n must be"),
        ("m,n,depth\n1,2,3\n", r"row 1: the header lacks \['k'\]"),
        ("m,n,k,M\n1,2,3,4\n", "more than one column"),
        ("m,n,k\n", "no rows"),
        ("", "no header"),
        ("m,n,k\n1,2,3\n".encode("utf-16"), "not UTF-8"),
        (b"\xef\xbb\xbflayer,m,n,k\r\n\xe9,1,2,3\r\n", "not UTF-8: line 2 has the byte 0xe9"),
        pytest.param("m,n,k\n" + "1,2,3\n" * 10_001, "limit of 10000 rows", id="long"),
        pytest.param("m,n,k\n" + " " * shape_lists.MAX_BYTES, "limit of 4 MiB", id="large"),
    ],
)
def test_errors_say_where_and_why(read, text, message):
    with pytest.raises(ms.FormatError, match=message):
        read(text)


def test_wrong_arguments(read, tmp_path):
    with pytest.raises(ms.ArgumentError, match="both an argument and a column"):
        read("m,n,k\n1,2,3\n", k=4)
    with pytest.raises(ms.ArgumentError, match="No such file"):
        shape_lists.read_shapes(tmp_path / "none.csv", ops.matmul)


CELLS = st.sampled_from(["1", "8", "0", "true", "float32"]) | st.text('019.,ex-"\n\0 ٣', max_size=6)


@given(
    st.binary(max_size=40)
    | st.lists(st.lists(CELLS, min_size=5, max_size=5).map(",".join), max_size=2).map(
        lambda rows: "\n".join(["m,n,k,b_t,dtype", *rows])
    )
    | st.text('0123456789.,ex+- "', max_size=24).map("m;n;k\n2;3;{}".format)
)
def test_any_table_is_read_or_refused_with_our_error(read, text):
    with contextlib.suppress(ms.FormatError):
        assert {each.name for each in read(text)} == {"matmul"}


def test_deepbench():
    folder = public_data() / "shapes"
    found = shape_lists.read_shapes(folder / "deepbench_gemm.csv", ops.matmul)
    assert (len(found), sum(found.values())) == (243, 248)
    assert ops.matmul(1760, 16, 1760) in found and ops.matmul(1760, 16, 1760, a_t=True) in found

    def conv(n, h, w, c, k, filter_h, filter_w, pad_h, pad_w, hstride, wstride):
        return ops.conv2d(n, h, w, c, k, (filter_h, filter_w), (hstride, wstride), (pad_h, pad_w))

    assert sum(shape_lists.read_shapes(folder / "deepbench_conv.csv", conv).values()) == 217
