"""The SMPL-X regressors of the paper: SMPLer-X, OSX and Hand4Whole."""
