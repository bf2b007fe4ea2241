declare module "memtally.wasm" {
  const latin1: string;
  export default latin1;
}
