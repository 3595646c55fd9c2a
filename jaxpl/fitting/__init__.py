"""Turn a dataset into solved problems: existence checks, imputation, penalty selection and refits."""
