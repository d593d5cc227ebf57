"""The rivals that experiments compare the policies with. None of them is served."""
