"""The baselines that experiments compare the policies with. None of them is served."""
