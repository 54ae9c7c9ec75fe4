"""Generated scenes for the demo's QR-code detector."""
