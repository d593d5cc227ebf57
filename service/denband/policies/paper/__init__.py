"""DenBand as published."""
