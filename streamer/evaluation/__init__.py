"""The paper's tables: estimators by attacks by settings, over a data set."""
