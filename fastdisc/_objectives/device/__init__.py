"""The passes of logistic regression and LDA, written on the array API for rows on a device."""
