"""Redraws the tables and figures of Furby's thesis from run folders."""
