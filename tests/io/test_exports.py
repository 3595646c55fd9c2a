"""The layouts that other programs write."""

import numpy as np
import pandas as pd
import pytest

from jaxpl.errors import InputError
from jaxpl.io.reader import read_table

ROW_A, ROW_B = "1.5\t2\t3", "4\t5\t6"
SAMPLE_HEADERS = "d1\td2\td3"
EXPORTS = {
    "star.tsv": f"gene_id\t{SAMPLE_HEADERS}\nN_unmapped\t9\t8\t7\nN_noFeature\t9\t9\t9\nA\t{ROW_A}\nB\t{ROW_B}\n",
    "htseq.tsv": f"gene\t{SAMPLE_HEADERS}\nA\t{ROW_A}\nB\t{ROW_B}\n__no_feature\t9\t8\t7\n__ambiguous\t1\t1\t1\n",
    "transposed.tsv": "id\tA\tB\t__no_feature\nd1\t1.5\t4\t9\nd2\t2\t5\t8\nd3\t3\t6\t7\n",
    "loci.tsv": f"#chr\tstart\tend\tgene_id\t{SAMPLE_HEADERS}\nchr1\t9\t10\tA\t{ROW_A}\nchr2\t19\t20\tB\t{ROW_B}\n",
    "qtl.bed": f"#Chr\tstart\tend\tID\t{SAMPLE_HEADERS}\nchr1\t9\t10\tA\t{ROW_A}\nchr1\t19\t20\tB\t{ROW_B}\n",
    "numbered.bed": f"#Chr\tstart\tend\tphenotype_id\t{SAMPLE_HEADERS}\n1\t9\t10\tA\t{ROW_A}\n1\t19\t20\tB\t{ROW_B}\n",
    "old.gct": f"#1.2\n2\t3\nName\tDescription\t{SAMPLE_HEADERS}\nA\tna\t{ROW_A}\nB\tna\t{ROW_B}\n",
    "counted.gct": f"#1.3\n2\t3\t2\t0\nid\tName\tDescription\t{SAMPLE_HEADERS}\n0\tA\ta\t{ROW_A}\n1\tB\tb\t{ROW_B}\n",
    "described.gct": f"#1.3\t\t\n2\t3\t1\t2\nid\tkind\t{SAMPLE_HEADERS}\nsex\tna\tf\tm\tf\nage\tna\t31\t45\t27\n"
    f"A\ta\t{ROW_A}\nB\tb\t{ROW_B}\n",
    "gene_sets.txt": f"geneset_id\t{SAMPLE_HEADERS}\nA\t{ROW_A}\nB\t{ROW_B}\n",
    "assay.txt": f"ENTITY_STABLE_ID\tNAME\tURL\t{SAMPLE_HEADERS}\nA\ta\tx\t{ROW_A}\nB\tb\ty\t{ROW_B}\n",
    "biom.tsv": f"# Constructed from biom file\n#OTU ID\t{SAMPLE_HEADERS}\nA\t{ROW_A}\nB\t{ROW_B}\n",
}
QUALTRICS = (
    "StartDate,Progress,ResponseId,Q1,Q2\n"
    'Start Date,Progress,Response ID,"How often,\nlast week?",How much?\n'
    + ",".join(f'"{{""ImportId"":""{i}""}}"' for i in range(5))
    + "".join(f"\n2024-03-01 10:0{i},100,R_{i}x,{i % 5},{i % 3}" for i in range(8))
)


@pytest.mark.parametrize("name", EXPORTS)
def test_export_gives_only_samples_and_features(write_file, name):
    assert read_table(write_file(EXPORTS[name], name)).to_dict("split") == {
        "index": ["d1", "d2", "d3"],
        "columns": ["A", "B"],
        "data": [[1.5, 4], [2, 5], [3, 6]],
    }


@pytest.mark.parametrize("header", ["#SampleID", "sample-id"])
@pytest.mark.parametrize("types", ["#q2:types\tcategorical\n", ""])
def test_qiime_metadata(write_file, header, types):
    table = read_table(write_file(f"{header}\tsite\n{types}S1\tgut\nS2\tpalm\nS3\tgut\n"))
    assert table.to_dict() == {"site": {"S1": "gut", "S2": "palm", "S3": "gut"}}


def test_extra_header_rows_error_suggests_skip_rows(write_file):
    path = write_file(QUALTRICS)
    with pytest.raises(InputError, match=r"rows 2 to 4 .*--skip-rows 2-4 \(skip_rows=\[2, 4\]\)"):
        read_table(path, columns=["Q*"])
    table = read_table(path, columns=["Q*"], skip_rows=[2, 4])
    assert table.to_dict("index") == {f"R_{i}x": {"Q1": i % 5, "Q2": i % 3} for i in range(8)}


def test_skip_rows_above_header(write_file):
    path = write_file("wave,one,two\nid,a,b\nx,1,2\ny,3,4\n")
    assert read_table(path, skip_rows=1).to_dict() == {"a": {"x": 1, "y": 3}, "b": {"x": 2, "y": 4}}
    for invalid in (0, 99, "two"):
        with pytest.raises(InputError, match="takes row numbers"):
            read_table(path, skip_rows=invalid)


def test_id_column(write_file):
    path = write_file("subject,a,tube\n1,5,17\n1,6,12\n2,7,30\n3,8,4\n")
    assert read_table(path, id_column="tube").to_dict() == {"a": {"17": 5, "12": 6, "30": 7, "4": 8}}
    with pytest.raises(InputError, match="--id-column .*'tub'"):
        read_table(path, id_column="tub")
    path = write_file("gene_id,label,d1,d2\n7157,TP53,1,2\n4609,MYC,3,4\n")
    assert read_table(path, id_column="label").loc["d2"].to_dict() == {"TP53": 2, "MYC": 4}


@pytest.mark.parametrize(
    "columns",
    [["sample", "feature", "view", "value"], ["gene", "sample", "count"], ["id", "question", "answer"]],
)
def test_long_table_error_suggests_working_pivot(write_file, tmp_path, monkeypatch, columns):
    def make_cell(column, i, j):
        return {"sample": f"s{i}", "id": i, "view": "rna"}.get(column, 10 * i + j if column == columns[-1] else f"g{j}")

    table = pd.DataFrame([{name: make_cell(name, i, j) for name in columns} for i in range(4) for j in range(3)])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="long table") as error:
        read_table(write_file(table.to_csv(index=False)))
    eval(str(error.value).split("in pandas, ")[1].split("; in R")[0])
    np.testing.assert_array_equal(read_table("wide.csv"), 10 * np.arange(4)[:, None] + np.arange(3))


def test_mutation_list_error_suggests_crosstab(write_file):
    rows = "".join(f"G{i % 5},{1000 + i},Missense,SNP,t{i % 3}\n" for i in range(7))
    with pytest.raises(InputError, match=r"mutations.*crosstab\(table\['Tumor_Sample_Barcode'\]"):
        read_table(
            write_file("Hugo_Symbol,Start_Position,Variant_Classification,Variant_Type,Tumor_Sample_Barcode\n" + rows)
        )


def test_repeated_measures_are_not_long_table(write_file):
    path = write_file(
        "subject,visit,a,b\n" + "".join(f"{i // 2},{'early' if i % 2 else 'late'},{i},1\n" for i in range(8))
    )
    with pytest.raises(InputError, match="also in row"):
        read_table(path)


@pytest.mark.parametrize(("name", "kind"), [("s.loom", "loom"), ("s.xpt", "SAS"), ("s.RDS", "R data")])
def test_unsupported_format_error_names_format(write_file, name, kind):
    with pytest.raises(InputError, match=f"{kind} file.*save"):
        read_table(write_file("%%", name))
