import js from '@eslint/js';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default [
  { ignores: ['**/target/', 'pkg/', 'dist/', 'pkg-template/generated/'] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ['**/*.{ts,cts,mts}'] })),
  // onnxruntime-web's declarations, which ours must match, nest types in namespaces and interfaces of the same name.
  {
    files: ['pkg-template/**/*.ts'],
    rules: {
      '@typescript-eslint/no-namespace': ['error', { allowDeclarations: true }],
      '@typescript-eslint/no-empty-object-type': ['error', { allowInterfaces: 'with-single-extends' }],
    },
  },
  { rules: { eqeqeq: ['error', 'smart'], 'prefer-const': 'error' } },
  { files: ['*.js', 'scripts/**'], languageOptions: { globals: globals.node } },
  { files: ['www/**', 'examples/**', 'pkg-template/**'], languageOptions: { globals: globals.browser } },
  // These run in Node and hand functions to a page, where the package under test is the global `ort`.
  {
    files: ['tests/**', 'bench/**'],
    languageOptions: { globals: { ...globals.node, ...globals.browser, ...globals.serviceworker, ort: 'readonly' } },
  },
];
