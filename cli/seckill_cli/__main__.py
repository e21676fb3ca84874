from seckill_cli.main import main

main(prog_name="seckill")
