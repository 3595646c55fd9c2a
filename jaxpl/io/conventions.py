"""Naming conventions in users' files: missing-value tokens, and the headers and names of samples and features."""

import re
import unicodedata

_BASE_MISSING_TOKENS = ("", ".", "-", "--", "?", "NA", "N/A", "n.a.", "NaN", "NULL", "Missing", "<NA>", "#N/A", "#NV")
MISSING_TOKENS = frozenset(
    variant for token in _BASE_MISSING_TOKENS for variant in (token, token.lower(), token.upper())
)
# Numbers that often encode a missing answer.
EXTREME_MISSING_CODES = frozenset(
    {-9, -8, -7} | {sign * code for sign in (-1, 1) for code in (77, 88, 97, 98, 99, 777, 888, 997, 998, 999)}
    | {sign * code for sign in (-1, 1) for code in (7777, 8888, 9997, 9998, 9999, 99999, 999999)}
)  # fmt: skip
MISSING_CODES = EXTREME_MISSING_CODES | {-1, 7, 8, 9}  # the added ones are codes only in an otherwise binary column
SCALE_MISSING_CODES = frozenset({-6, -5, -4, -3, -2, -1, 7, 8, 9})  # codes if not adjacent to a rating scale's levels

_SAMPLE_NOUN = (
    "sample|subject|subj|participant|patient|pat|respondent|person|individual|donor|cell|case"
    "|record|user|specimen|tumou?r(sample)?|animal|mouse|row|obs|observation"
)
_FEATURE_NOUN = (
    "gene|probe|probeset|feature|protein|proteingroup|majorityprotein|peptide|transcript|mirna|metabolite"
    "|compound|lipid|otu|asv|taxon|snp|cpg|peak|variable|entrez|entrezgene|ensembl|ensemblgene|uniprot"
    "|hugo|hgnc|refseq|geneset|entitystable"
)
_LABEL_NOUN = "ids?|identifier|names?|barcode|code|number|num|no|nr"

# These match the result of `normalise_header`.
_SAMPLE_HEADER = re.compile(rf"({_SAMPLE_NOUN})s?({_LABEL_NOUN})?|ids?|[pisu]id|identifier|barcode|index|no|nr")
_FEATURE_HEADER = re.compile(
    rf"({_FEATURE_NOUN})s?({_LABEL_NOUN}|symbols?|accession)?"
    r"|symbol|idref|ilmnid|rsid|targetid|trackingid|taxa|compositeelementref|hybridizationref"
)
_ANNOTATION_HEADER = re.compile(
    rf"{_FEATURE_HEADER.pattern}|id|name|description|annotation|accession|taxonomy|chr|chrom|chromosome"
    r"|(start|end)(position)?|stop|pos|position|strand|(gene|transcript|effective)?length|(gene)?biotype|genetype"
    r"|genetitle|locusid|cytoband|gweight|mz|rt|retentiontime"
)
# This matches the original header, so that 'ResponseId' and 'study id' match but 'lipid' and 'ID2' do not.
ID_SUFFIX = re.compile(r"(^|[ _.-])[Ii][Dd]$|[a-z]I[Dd]$")
SUMMARY_ROW = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)

# These match the start of one sample's or one feature's name.
SAMPLE_NAME = re.compile(
    rf"(?i:(?!case|cell)({_SAMPLE_NOUN})[\W_]?[a-z]?\d)"
    r"|(TCGA|TARGET|GTEX)[-._]|(GSM|[SED]R[RSX])\d|.*[ACGT]{14}[-\d]*$"
)
FEATURE_NAME = re.compile(rf"(?i:({_FEATURE_NOUN}|item|var|met|[qxv])[\W_]?\d)|ENS[A-Z]+\d|cg\d{{8}}|hsa-|.*_at$")
# The rows in which STAR and HTSeq count reads that belong to no gene.
UNASSIGNED_READS = frozenset(
    [f"N_{cause}" for cause in ("unmapped", "multimapping", "noFeature", "ambiguous")]
    + [f"__{cause}" for cause in ("no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique")]
)

_PUNCTUATION = re.compile(r"[\W_]+")


def normalise_header(header: str) -> str:
    """Return `header` in lower case without punctuation, so that 'Hugo_Symbol' equals 'hugo symbol'."""
    return _PUNCTUATION.sub("", header).lower()


def normalise_label(label: str) -> str:
    """Return `label` without case and without punctuation between letters. Next to a digit, punctuation is kept."""
    label = unicodedata.normalize("NFKC", label).replace("’", "'")  # spreadsheets insert typographic apostrophes
    text = re.sub(r"(?<=[^\W\d])[\s._-]+(?=[^\W\d])|(?<=\D)\s+|\s+(?=\D)|(?<=\w)\.$", "", label)
    is_genotype = len(text) == 2 and len(set(text.casefold())) == 1  # AA, Aa and aa differ
    return text if is_genotype else text.casefold()


def is_sample_header(header: str) -> bool:
    """Return whether `header` is a known header of sample ids, such as 'subject' or 'Sample ID'."""
    return bool(_SAMPLE_HEADER.fullmatch(normalise_header(header)))


def is_id_header(header: str) -> bool:
    """Return whether `header` is a sample header or ends in 'id', such as 'ResponseId'."""
    return bool(ID_SUFFIX.search(header)) or is_sample_header(header)


def is_feature_header(header: str) -> bool:
    """Return whether `header` is a known header of feature names, such as 'gene' or 'ID_REF'."""
    return bool(_FEATURE_HEADER.fullmatch(normalise_header(header)))


def is_annotation_header(header: str) -> bool:
    """Return whether `header` names a property of features, such as 'Chr', 'Length' or any feature header."""
    return bool(_ANNOTATION_HEADER.fullmatch(normalise_header(header)))
