"""A header such as 'id' or 'sample' is compared with the names on both axes."""

import numpy as np
import pandas as pd
import pytest

from jaxpl.errors import InputError
from jaxpl.io.layers import read_layers
from jaxpl.io.read_options import ReadOptions
from jaxpl.io.reader import read_table


def make_series(pattern, count=24):
    return [pattern.format(i) for i in range(1, count + 1)]


GENES = [
    "ARHGEF10L",
    "HIF3A",
    "RNF17",
    "TP53",
    "MYC",
    "EGFR",
    "CDKN2A",
    "TTN",
    "BRCA1",
    "KRAS",
    "C16orf13",
    "HLA-A",
    "PTEN",
    "AR",
]
MOUSE_GENES = ["Actb", "Trp53", "Gapdh", "Cd4", "Sox2", "Il6", "Xist", "Ptprc", "Cdkn2a", "Mki67"]
CELL_LINES = ["MCF7", "HELA", "A549", "K562", "HCT116", "JURKAT", "HEPG2", "T47D"]
METABOLITES = ["glucose", "L-alanine", "citric acid", "2-oxoglutarate", "urea", "choline"]
PEOPLE = ["Maria", "Chen", "Olu", "Fatima", "JOHN", "Müller", "Anne-Marie", "Li"]
TCGA = [f"TCGA-{site}-A{i}SD-01" for site in ("A1", "BH", "4P") for i in range(4)]
HASHES = [f"{value:012x}" for value in np.random.default_rng(0).integers(2**48, size=30)]

SAMPLES = {
    "numbers": make_series("{}"),
    "padded numbers": make_series("{:04}"),
    "P001": make_series("P{:03}"),
    "s1": make_series("s{}"),
    "TCGA": TCGA,
    "GEO": make_series("GSM4750{:02}"),
    "people": PEOPLE,
    "initials": ["JD12", "MKS3", "AB7", "LMN44", "TR9", "KOP21"],
    "hashes": HASHES,
    "Qualtrics": [f"R_{code}" for code in HASHES],
    "conditions": make_series("ctrl_{}", 4) + make_series("treated_{}", 4),
}
FEATURES = {
    "Q1": make_series("Q{}", 20),
    "gene1": make_series("gene{}", 500),
    "x1": make_series("x{}"),
    "V1": make_series("V{}"),
    "items": make_series("PHQ{}", 9) + make_series("GAD{}", 7),
    "padded items": make_series("bdi_{:02}", 21),
    "Big Five": [f"{trait}{i}" for trait in "ACENO" for i in range(1, 6)],
    "symbols": GENES,
    "mouse symbols": MOUSE_GENES,
    "Ensembl": make_series("ENSG{:011}.5"),
    "probes": make_series("10{:02}_at"),
    "metabolites": METABOLITES,
}


@pytest.fixture
def write_table(tmp_path):
    def write_table(corner, rows, columns, name="t.tsv"):
        values = np.random.default_rng(0).normal(size=(len(rows), len(columns))).round(2)
        table = pd.DataFrame(values, index=rows, columns=columns)
        table.to_csv(tmp_path / name, sep="\t", index_label=corner)
        return tmp_path / name

    return write_table


@pytest.mark.parametrize("corner", ["id", "sample", "study_id"])
@pytest.mark.parametrize("samples", SAMPLES.values(), ids=SAMPLES)
def test_samples_in_rows_need_no_option(write_table, corner, samples):
    for features in FEATURES.values():
        table = read_table(write_table(corner, samples, features))
        assert (list(table.index), list(table.columns)) == (samples, features)


def test_cell_lines_by_genes_need_no_option(write_table):
    assert list(read_table(write_table("id", CELL_LINES, GENES))) == GENES


@pytest.mark.parametrize(
    ("corner", "features", "samples"),
    [
        ("sample", GENES, TCGA),
        ("sample", GENES, make_series("MB-{:04}")),
        ("sample", GENES, ["liver", "lung", "brain", "heart"]),
        ("sample", GENES, CELL_LINES),
        ("sample", MOUSE_GENES, SAMPLES["conditions"]),
        ("sample", make_series("cg{:08}"), HASHES),
        ("sample", make_series("GENE{}"), make_series("STUDY-P{:03}-01")),
        ("Sample", ["Label", *make_series("lipid_x{}")], make_series("S{:02}")),
        ("Sample", METABOLITES, make_series("PIF_{:03}")),
        ("id", make_series("ENSG{:011}"), PEOPLE),
        ("id", make_series("x{}"), make_series("s{}")),
        ("ID", make_series("{}"), make_series("Sample {}")),
        ("", ["7157", "4609", "672"], make_series("GSM4750{:02}")),
        ("signature_id", ["APOBEC", "smoking", "UV light"], make_series("T{:03}")),
    ],
)
def test_features_under_sample_header_are_ambiguous(write_table, corner, features, samples):
    path = write_table(corner, features, samples)
    with pytest.raises(InputError, match="cannot infer the orientation"):
        read_table(path)
    table = read_table(path, features_in_rows=True)
    assert (list(table.index), list(table.columns)) == (samples, features)


def test_side_table_determines_orientation(write_table):
    side = {"clinic": (write_table("sampleID", TCGA, ["age", "stage"], "clinic.tsv"), [])}
    tables = read_layers({"rna": write_table("sample", GENES, TCGA)}, ReadOptions(), side_tables=side)
    assert list(tables["rna"].index) == list(tables["clinic"].index) == TCGA


def test_real_tables_need_no_option_and_are_not_read_transposed(shared, tmp_path):
    for path in sorted((shared / "data").glob("*.csv*")):
        expected = pd.read_csv(path, dtype={"id": str}, nrows=100, index_col=0).iloc[:, :300]
        if expected.index.name != "id":
            continue
        expected.to_csv(tmp_path / "t.csv")
        assert list(read_table(tmp_path / "t.csv").index) == list(expected.index), path
        if path.name.startswith(
            ("breast_tcga_m", "cell_lines_counts", "hnsc_mutations", "pbmc_lognorm", "all_leukaemia.")
        ):
            expected.T.to_csv(tmp_path / "t.csv", index_label="sample")
            with pytest.raises(InputError, match="cannot infer the orientation"):
                read_table(tmp_path / "t.csv")
