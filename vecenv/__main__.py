from vecenv.cli import main

main(prog_name="vecenv")
