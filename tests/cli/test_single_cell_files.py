"""`.h5ad`, 10x directories and lists of regulators on the command line."""

import gzip
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

import jaxpl
from jaxpl.cli import main
from jaxpl.cli.arguments import build_parser
from jaxpl.cli.inputs import read_input
from jaxpl.errors import InputError
from tests.cells import assert_same_edges, force_streaming, make_anndata, simulate_counts

COUNTS = simulate_counts(600)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_with_flags(flags):
    return read_input(build_parser().parse_args(shlex.split(f"fit {flags} --out out")))


def write_10x(table, feature_types=None):
    Path("run").mkdir()
    with gzip.open("run/matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, sparse.coo_array(table.to_numpy(int).T))
    features = {"id": "ENSG" + table.columns, "name": table.columns, "kind": feature_types or "Gene Expression"}
    pd.DataFrame(features).to_csv("run/features.tsv.gz", sep="\t", header=False, index=False)
    table.index.to_series().to_csv("run/barcodes.tsv.gz", header=False, index=False)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_h5ad_fit_matches_python_call(monkeypatch, is_streamed):
    adata = make_anndata(COUNTS * 0, layers={"counts": sparse.csr_matrix(COUNTS)})
    adata.write_h5ad("cells.h5ad")
    Path("factors.txt").write_text("g0\ng2\ng4\nMYC\n")
    if is_streamed:
        force_streaming(monkeypatch)
    flags = "--layer counts --mask-var chosen --covariates batch --regulators factors.txt --transform pearson"
    assert main(shlex.split(f"fit cells.h5ad {flags} --exclude g39 --out out")) == 0
    options = {"covariates": adata.obs[["batch"]], "regulators": ["g0", "g2", "g4"], "transform": "pearson"}
    saved = jaxpl.load("out")
    assert_same_edges(saved, jaxpl.fit(COUNTS.iloc[:, :39], **options))
    assert len(saved.edges) >= 2 and saved.run["options"]["layer"] == "counts" and "'MYC'" in saved.summary()


def test_h5ad_stays_on_disk_and_joins_side_tables():
    make_anndata(COUNTS).write_h5ad("cells.h5ad")
    pd.DataFrame({"age": np.arange(600)}, COUNTS.index.rename("id"))[::-1].to_csv("side.csv")
    data, options = read_with_flags("cells.h5ad --covariates side.csv,age,g7 --groups batch")
    assert hasattr(data.stored, "to_memory") and list(data.columns) == list(COUNTS.columns.drop("g7"))
    assert options["covariates"].loc["cell5"].tolist() == [5, COUNTS.loc["cell5", "g7"]]
    assert options["groups"]["batch"].tolist()[:3] == ["a", "b", "c"]


def test_read_options_apply_to_h5ad():
    make_anndata(COUNTS).write_h5ad("cells.h5ad")
    data, _ = read_with_flags("cells.h5ad --missing-values 0 --features-in-rows")
    pd.testing.assert_frame_equal(
        data.to_frame(), COUNTS.mask(COUNTS == 0).T, check_dtype=False, check_index_type=False, check_column_type=False
    )


@pytest.mark.parametrize("path", ["run", "run/matrix.mtx.gz", "run --features-in-rows"])
def test_10x_directory(path):
    write_10x(COUNTS.rename(columns={"g1": "g0"}), ["Gene Expression"] * 58 + ["Antibody Capture"] * 2)
    data, _ = read_with_flags(path)
    assert sparse.issparse(data.stored) and "Antibody Capture" in " ".join(data.notes)
    for table in (data.to_frame(), jaxpl.read_table(path.split()[0], features_in_rows=" " in path or None)):
        np.testing.assert_array_equal(table, COUNTS.iloc[:, :58])
        assert list(table.columns[:3]) == ["g0 (row 1)", "g0 (row 2)", "g2"] and table.index[1] == "cell1"


def test_matrix_without_names_requires_orientation():
    io.mmwrite("m.mtx", sparse.coo_array(COUNTS))
    with pytest.raises(InputError, match="--features-in-rows or --samples-in-rows"):
        read_with_flags("m.mtx")
    np.testing.assert_array_equal(read_with_flags("m.mtx --samples-in-rows")[0].to_frame(), COUNTS)
    np.testing.assert_array_equal(read_with_flags("m.mtx --features-in-rows")[0].to_frame(), COUNTS.T)


def test_damaged_10x_directory_is_rejected():
    write_10x(COUNTS)
    COUNTS.index[:5].to_series().to_csv("run/barcodes.tsv.gz", header=False, index=False)
    with pytest.raises(InputError, match="600 samples.*5 barcodes"):
        read_with_flags("run")
    Path("run/matrix.mtx.gz").write_bytes(Path("run/matrix.mtx.gz").read_bytes()[:300])
    with pytest.raises(InputError, match="run cannot be read"):
        read_with_flags("run")


@pytest.mark.parametrize(
    "content",
    [
        "g0\ng2\n",
        "My factors\nsymbol,family\ng0,a\tb\ng2,c\n",
        "\ufeffTF\r\ng0 \r\n\r\ng2",
        '"","symbol"\n"1","g0"\n"2","g2"\n',
        "# from a database\ng0\tbZIP\ng2\tHMG\n",
    ],
)
def test_regulator_file_variants(content):
    COUNTS.rename_axis("id").to_csv("data.csv")
    Path("factors.txt").write_bytes(content.encode())
    assert read_with_flags("data.csv --regulators factors.txt --regulators g4,g6")[1]["regulators"] == [
        "g0",
        "g2",
        "g4",
        "g6",
    ]


def test_damaged_h5ad_is_rejected_when_its_rows_are_read(capsys):
    make_anndata(COUNTS).write_h5ad("cells.h5ad")
    with pytest.importorskip("h5py").File("cells.h5ad", "a") as file:
        file["X/indices"][100] = 60
    assert main(shlex.split("fit cells.h5ad --transform pearson --out out")) == 2
    assert "cannot be read from their file" in capsys.readouterr().err


def write_cell_ranger_h5(table, version):
    matrix = sparse.csr_array(table.to_numpy(np.int32))
    with pytest.importorskip("h5py").File("cells.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        group.update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, shape=table.shape[::-1])
        group["barcodes"] = np.array(table.index, "S")
        group["features/name" if version == 3 else "gene_names"] = np.array(table.columns, "S")
        if version == 3:
            group["features/feature_type"] = np.array(["Antibody Capture"] * 2 + ["Gene Expression"] * 58, "S")


def assert_same_table(table, expected):
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, check_index_type=False, check_column_type=False)


@pytest.mark.parametrize(("version", "first_gene"), [(2, 0), (3, 2)])
def test_cell_ranger_h5(version, first_gene):
    write_cell_ranger_h5(COUNTS, version)
    assert_same_table(read_with_flags("cells.h5")[0].to_frame(), COUNTS.iloc[:, first_gene:])
    assert_same_table(jaxpl.read_table("cells.h5", features_in_rows=True), COUNTS.iloc[:, first_gene:])


def test_damaged_or_unknown_h5_is_rejected():
    write_cell_ranger_h5(COUNTS, 3)
    with pytest.importorskip("h5py").File("cells.h5", "a") as file:
        file["matrix/indices"][5] = 60
    with pytest.raises(InputError, match="index 60 is out of the range"):
        read_with_flags("cells.h5")
    with pytest.importorskip("h5py").File("cells.h5", "w") as file:
        file["weights"] = np.eye(2)
    with pytest.raises(InputError, match="neither a Cell Ranger.*'weights'"):
        read_with_flags("cells.h5")


def test_features_shared_by_geo_series():
    write_10x(COUNTS)
    for name in ("matrix.mtx.gz", "barcodes.tsv.gz"):
        Path("run", name).rename(f"run/GSM1_lung-{name}")
    Path("run/features.tsv.gz").rename("run/GSE1_features.tsv.gz")
    data, _ = read_with_flags("run/GSM1_lung-matrix.mtx.gz")
    assert_same_table(data.to_frame(), COUNTS)
    assert "GSE1_features.tsv.gz" in " ".join(data.notes)
    Path("run/GSE1_matrix.mtx.gz").touch()  # now the list belongs to another matrix
    with pytest.raises(InputError, match="put GSM1_lung-features.tsv.gz beside it"):
        read_with_flags("run/GSM1_lung-matrix.mtx.gz")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_zarr_store(storage):
    adata = make_anndata(COUNTS, layers={"doubled": storage(2 * COUNTS.to_numpy())})
    adata.write_zarr("cells.zarr")
    data, options = read_with_flags("cells.zarr/ --layer doubled --mask-var chosen --groups batch")
    assert_same_table(data.to_frame(), 2 * COUNTS.iloc[:, :40])
    assert options["groups"]["batch"].tolist()[:3] == ["a", "b", "c"]
    assert_same_table(jaxpl.read_table("cells.zarr"), COUNTS)


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_zarr_store_with_pickle_codec_is_rejected():
    group = pytest.importorskip("zarr").open_group("cells.zarr", mode="w", zarr_format=2)
    group.create_array("obs/name", shape=(2,), dtype=str, compressors={"id": "pickle"})
    with pytest.raises(InputError, match="'obs/name' as a pickle"):
        read_with_flags("cells.zarr")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("path", ["cells.h5mu", "cells.zarr"])
def test_modalities_of_mudata_file_are_layers(path):
    rna, protein = COUNTS.iloc[:, :50], COUNTS.iloc[:, 50:]
    data = pytest.importorskip("mudata").MuData({"rna": make_anndata(rna), "protein": make_anndata(protein)})
    data.obs["age"] = np.arange(600)
    data.var["panel"] = data.var_names.isin(["g3", "g7", "g55"])
    (data.write_h5mu if path.endswith("h5mu") else data.write_zarr)(path)
    layers, options = read_with_flags(f"{path} --covariates age")
    assert list(layers) == ["rna", "protein"] and options["covariates"]["age"].tolist() == list(range(600))
    assert_same_table(layers["protein"].to_frame(), protein)
    layers, _ = read_with_flags(f"genes={path}/rna --mask-var panel --missing-values g3=0")
    assert_same_table(layers["genes"].to_frame(), rna[["g3", "g7"]].replace({"g3": {0: np.nan}}))
    assert_same_table(jaxpl.read_table(f"{path}/protein"), protein)
    with pytest.raises(InputError, match=f"modalities 'rna', 'protein'.*{path}/rna"):
        jaxpl.read_table(path)
    with pytest.raises(InputError, match="no modality 'atac'; it has 'rna', 'protein'"):
        read_with_flags(f"{path}/atac")
