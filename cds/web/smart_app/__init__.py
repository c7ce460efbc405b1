"""The SMART app and the plain calculator: server-rendered pages."""
