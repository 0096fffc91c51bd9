from tokentach.cli import main

main(prog_name="tokentach")
