"""Other packages, run and timed on jaxpl's problems.

A wrapper takes samples by features and returns the seconds of the fit alone, then sparse p x p results
whose row j belongs to node j. Peers that need another interpreter run in it: JAXPL_PEER_PYTHON (default:
this one) must have adelie and gconcord, and JAXPL_RSCRIPT (default: Rscript) must have glmnet.
"""
